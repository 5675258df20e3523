"""The diffusion guard's experiments, on MNIST."""
