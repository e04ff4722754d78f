# A project of someone else's that has no C++. HOST is its source.
cmake_minimum_required(VERSION 3.21)
project(c_consumer C)
find_package(llmcore 1.1 REQUIRED)

add_executable(static_host ${HOST})
target_link_libraries(static_host PRIVATE llmcore::llmcore)
add_executable(shared_host ${HOST})
target_link_libraries(shared_host PRIVATE llmcore::shared m)
