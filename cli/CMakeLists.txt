find_package(Threads REQUIRED)

file(GLOB cli_sources CONFIGURE_DEPENDS *.cpp)
add_executable(shardwise_cli ${cli_sources})
set_target_properties(shardwise_cli PROPERTIES OUTPUT_NAME shardwise)
target_include_directories(shardwise_cli PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(shardwise_cli PRIVATE shardwise::shardwise Threads::Threads)
set_target_properties(shardwise_cli PROPERTIES UNITY_BUILD ${SHARDWISE_UNITY_BUILD}
                      UNITY_BUILD_BATCH_SIZE 0)
