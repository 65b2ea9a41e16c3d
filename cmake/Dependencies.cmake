# Finds the distribution's libraries, or says which package brings them.

function(hutch_require variable package)
  if(NOT ${variable})
    message(FATAL_ERROR "Missing ${package}. On Debian or Ubuntu, scripts/setup installs it.")
  endif()
endfunction()

find_library(JANSSON_LIBRARY jansson)
find_library(JANSSON_STATIC_LIBRARY libjansson.a)
find_library(SQLITE_LIBRARY sqlite3)
find_library(SECCOMP_LIBRARY seccomp)
hutch_require(JANSSON_STATIC_LIBRARY libjansson-dev)
hutch_require(SQLITE_LIBRARY libsqlite3-dev)
hutch_require(SECCOMP_LIBRARY libseccomp-dev)

# llhttp is a library in newer distributions. In older ones it is a header and three C files.
find_path(LLHTTP_INCLUDE_DIR llhttp.h PATHS /usr/share/include/llhttp PATH_SUFFIXES llhttp)
find_library(LLHTTP_LIBRARY llhttp)
find_path(LLHTTP_SOURCE_DIR llhttp.c PATHS /usr/share/llhttp)
hutch_require(LLHTTP_INCLUDE_DIR "libllhttp-dev or node-llhttp")
if(LLHTTP_LIBRARY)
  add_library(llhttp INTERFACE)
  target_link_libraries(llhttp INTERFACE ${LLHTTP_LIBRARY})
  target_include_directories(llhttp SYSTEM INTERFACE ${LLHTTP_INCLUDE_DIR})
else()
  hutch_require(LLHTTP_SOURCE_DIR node-llhttp)
  add_library(llhttp STATIC
    ${LLHTTP_SOURCE_DIR}/api.c ${LLHTTP_SOURCE_DIR}/http.c ${LLHTTP_SOURCE_DIR}/llhttp.c)
  target_compile_definitions(llhttp PUBLIC LLHTTP_STRICT_MODE=1)
  target_include_directories(llhttp SYSTEM PUBLIC ${LLHTTP_INCLUDE_DIR})
endif()
