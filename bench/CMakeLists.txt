add_executable(kernels_bench kernels.cc)
target_link_libraries(kernels_bench PRIVATE shoal_kernels benchmark::benchmark_main)
