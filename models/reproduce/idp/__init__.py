"""The experiments of Rui and Gong, "Black Box Adversarial Defense Based on Image Denoising and Pix2Pix" (2023)."""
