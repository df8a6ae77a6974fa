set(generated ${PROJECT_BINARY_DIR}/generated)
set(schemas ${PROJECT_SOURCE_DIR}/src/engine)
add_custom_command(
  OUTPUT ${generated}/store/hosts_generated.h
  COMMAND ${FLATC} --cpp --cpp-std c++17 --gen-object-api --scoped-enums --include-prefix engine
          -I ${schemas} -o ${generated}/store hosts.fbs
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
  DEPENDS hosts.fbs ${schemas}/records.fbs ${schemas}/messages.fbs)
add_custom_target(shoal_store_schema DEPENDS ${generated}/store/hosts_generated.h)

shoal_part(store shoal_engine nlohmann_json::nlohmann_json)
add_dependencies(shoal_store shoal_store_schema)
