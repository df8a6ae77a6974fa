# Compiler settings, and the function that turns a folder of src/ into a library with its tests.

find_program(CCACHE ccache)
if(CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE})
endif()

# Mirrors must compute the same bits, so the compiler may not fuse a multiply with an add.
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -ffp-contract=off)
if(SHOAL_SANITIZE)
  add_compile_options(-fsanitize=${SHOAL_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${SHOAL_SANITIZE})
  # xxHash demands inlining that -Og does not do.
  add_compile_definitions(XXH_NO_INLINE_HINTS)
endif()
if(SHOAL_TESTS)
  enable_testing()
endif()

# shoal_tests(NAME LIBRARY) builds tests/cpp/NAME, if there is such a folder, as NAME_test.
function(shoal_tests name library)
  file(GLOB tests CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/tests/cpp/${name}/*.cc)
  if(NOT SHOAL_TESTS OR NOT tests)
    return()
  endif()
  add_executable(${name}_test ${tests})
  target_include_directories(${name}_test PRIVATE ${PROJECT_SOURCE_DIR}/tests/cpp)
  # Tests take far longer to optimise than to run.
  target_compile_options(${name}_test PRIVATE $<$<CONFIG:Release>:-O1>)
  target_link_libraries(${name}_test PRIVATE ${library} GTest::gmock GTest::gtest_main rapidcheck)
  add_test(NAME ${name} COMMAND ${name}_test)
  set_tests_properties(${name} PROPERTIES ENVIRONMENT "RC_PARAMS=seed=1" TIMEOUT 600)
endfunction()

# shoal_part(NAME LIBRARY...) builds the current folder as shoal_NAME, and tests/cpp/NAME as NAME_test.
function(shoal_part name)
  file(GLOB sources CONFIGURE_DEPENDS *.cc)
  list(FILTER sources EXCLUDE REGEX "/main\\.cc$")
  if(NOT sources)
    add_library(shoal_${name} INTERFACE)
    return()
  endif()
  add_library(shoal_${name} STATIC ${sources})
  target_include_directories(shoal_${name} PUBLIC ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(shoal_${name} PUBLIC ${ARGN})
  shoal_tests(${name} shoal_${name})
endfunction()

# shoal_control_code(TARGET...) is for targets that touch no tensor bytes. Each of their files would
# compile the same large headers, so they are compiled together, and lightly optimised.
function(shoal_control_code)
  foreach(target ${ARGN})
    if(TARGET ${target})
      set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 14)
      target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O1>)
      # GCC takes a file that is included for a header, where a private type would be a mistake.
      target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
    endif()
  endforeach()
endfunction()
