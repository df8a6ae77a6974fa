cmake_minimum_required(VERSION 3.22)
project(shoal VERSION 0.1.0 LANGUAGES CXX)

option(SHOAL_TESTS "Build the C++ tests" OFF)
option(SHOAL_PYTHON "Build the Python extension" OFF)
set(SHOAL_SANITIZE "" CACHE STRING "Sanitizers, as -fsanitize takes them")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

include(cmake/dependencies.cmake)
include(cmake/targets.cmake)

# Each part uses only the parts before it.
foreach(part base kernels coding net sync engine store runtime platform cli)
  add_subdirectory(src/${part})
endforeach()
if(SHOAL_PYTHON)
  add_subdirectory(src/bindings)
endif()
