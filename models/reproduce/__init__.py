"""The experiments of the papers that pixrinse builds on, on MNIST and CIFAR-10."""
