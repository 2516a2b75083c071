"""Compiled CPU kernels for the commonest block of a CNN: convolve, normalise, pool and rectify."""
