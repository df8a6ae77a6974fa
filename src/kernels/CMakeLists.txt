shoal_part(kernels shoal_base hwy::hwy)
