# Makes CMAKE_SYSTEM_PROCESSOR the target's within llmcore. On a Mac it is the host's, whatever is being built.

if(APPLE AND CMAKE_OSX_ARCHITECTURES)
  if(NOT CMAKE_OSX_ARCHITECTURES MATCHES "^(arm64|x86_64)[eh]?$")
    message(FATAL_ERROR "llmcore has other kernels for each architecture, so it builds for one at a time, but "
                        "CMAKE_OSX_ARCHITECTURES is '${CMAKE_OSX_ARCHITECTURES}'. For a universal library, build it "
                        "for arm64 and for x86_64, and join the two with `lipo -create`.")
  endif()
  set(CMAKE_SYSTEM_PROCESSOR ${CMAKE_MATCH_1})
endif()
