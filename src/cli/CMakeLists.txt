shoal_part(cli shoal_runtime shoal_platform CLI11::CLI11)
