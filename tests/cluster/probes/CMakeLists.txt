# Small programs through which the cluster tests use one part on a host of their choice.
add_executable(etcd_probe etcd_probe.cc)
target_link_libraries(etcd_probe PRIVATE shoal_etcd)
target_compile_options(etcd_probe PRIVATE $<$<CONFIG:Release>:-O0>)

add_executable(net_probe net_probe.cc)
target_link_libraries(net_probe PRIVATE shoal_net)
target_compile_options(net_probe PRIVATE $<$<CONFIG:Release>:-O0>)
