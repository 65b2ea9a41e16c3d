cmake_minimum_required(VERSION 3.22)
project(hutch VERSION 0.1.0 LANGUAGES C)

option(HUTCH_SANITIZE "Build with ASan and UBSan; programs are then linked dynamically" OFF)
option(HUTCH_TESTS "Build the unit tests and the tests' helper programs" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

include(cmake/Dependencies.cmake)
include(cmake/Targets.cmake)

# The seccomp filters are compiled at build time. When cross-compiling, set
# CMAKE_CROSSCOMPILING_EMULATOR so that the compiler can be run.
set(filters ${CMAKE_BINARY_DIR}/generated/filters.generated.h)
file(MAKE_DIRECTORY ${CMAKE_BINARY_DIR}/generated)
add_executable(filter-compiler src/confine/filter_compiler.c src/confine/syscalls.c)
target_link_libraries(filter-compiler PRIVATE settings ${SECCOMP_LIBRARY})
add_custom_command(OUTPUT ${filters}
  COMMAND filter-compiler ${CMAKE_SYSTEM_PROCESSOR} ${filters}
  DEPENDS filter-compiler)
add_custom_target(filters DEPENDS ${filters})

# The presets for --allow are data, which the static launcher carries with it.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS src/policy/presets.txt)
file(READ src/policy/presets.txt presets)
string(REPLACE "\n" "\\n" presets "${presets}")
file(CONFIGURE OUTPUT generated/presets.generated.h
  CONTENT "static const char presets_text[] = \"@presets@\";\n" @ONLY)

# One library for each folder. A library may use only those that it names.
hutch_library(base)
hutch_library(policy USES base)
hutch_library(confine USES base WITHOUT "filter_compiler|syscalls")
hutch_library(channel USES base)
hutch_library(http USES base llhttp OpenSSL::SSL ZLIB::ZLIB)
hutch_library(agent USES channel confine WITHOUT "main")
hutch_library(link USES channel confine)
hutch_library(share USES policy)
hutch_library(pilot USES link share confine WITHOUT "main")
hutch_library(driver USES link confine WITHOUT "main|ram_preload")
hutch_library(init USES link share layers policy WITHOUT "main|stat_preload")
hutch_library(gateway USES http policy channel confine OpenSSL::SSL ZLIB::ZLIB WITHOUT "main")
hutch_library(state USES base)
hutch_library(layers USES confine state)
hutch_library(project USES policy confine)
hutch_library(isolation USES layers project link WITHOUT "keeper_main|warden_main|join|pages|reseed")
hutch_library(review USES project state)
hutch_library(build USES isolation OpenSSL::Crypto WITHOUT "builder_main|copy_main|unpack")
hutch_library(kube USES http ${YAML_LIBRARY})
hutch_library(cluster USES isolation kube)
hutch_library(sidecar USES gateway link WITHOUT "main")
hutch_library(sandbox USES isolation cluster state ${SQLITE_LIBRARY} OpenSSL::Crypto)
hutch_library(api USES sandbox http)
hutch_library(importer USES layers policy
  CURL::libcurl LibArchive::LibArchive OpenSSL::Crypto ZLIB::ZLIB ${ZSTD_LIBRARY}
  WITHOUT "main|unpacker_main")
hutch_library(kernel USES base LibArchive::LibArchive WITHOUT "main")
hutch_library(cli USES isolation review state WITHOUT "main")
hutch_library(serve USES cli api WITHOUT "serve_main|mcp_main")
hutch_library(client USES cli CURL::libcurl WITHOUT "main")
hutch_library(manual USES base WITHOUT "main")
add_dependencies(confine filters)

# The build folder has the layout of an installation, so hutch runs from either.
set(libexec libexec/hutch)
hutch_program(hutch bin STATIC SOURCES src/cli/main.c USES cli)
hutch_program(hutch-builder ${libexec} SOURCES src/build/builder_main.c USES build cli)
hutch_program(hutch-server ${libexec} SOURCES src/serve/serve_main.c USES serve)
hutch_program(hutch-mcp ${libexec} SOURCES src/serve/mcp_main.c USES serve)
hutch_program(hutch-client ${libexec} SOURCES src/client/main.c USES client)
hutch_program(hutch-manual ${libexec} STATIC SOURCES src/manual/main.c USES manual)
hutch_program(hutch-gateway ${libexec} SOURCES src/gateway/main.c USES gateway)
hutch_program(hutch-sidecar ${libexec} SOURCES src/sidecar/main.c USES sidecar)
hutch_program(hutch-importer ${libexec} SOURCES src/importer/main.c USES importer cli)
hutch_program(hutch-unpacker ${libexec} SOURCES src/importer/unpack/unpacker_main.c USES importer)
hutch_program(hutch-kernel ${libexec} SOURCES src/kernel/main.c USES kernel cli)
hutch_program(hutch-keeper ${libexec} STATIC
  SOURCES src/isolation/process/keeper_main.c USES isolation)
hutch_program(hutch-warden ${libexec} STATIC
  SOURCES src/isolation/landlock/warden/warden_main.c USES isolation)
hutch_program(hutch-agent ${libexec}/guest STATIC SOURCES src/agent/main.c USES agent)
hutch_program(hutch-pilot ${libexec}/guest STATIC SOURCES src/pilot/main.c USES pilot)
hutch_program(hutch-driver ${libexec}/guest STATIC SOURCES src/driver/main.c USES driver)

# A sanitized program needs the host's libraries, which neither a stored template nor an initrd has.
if(HUTCH_SANITIZE)
  file(GLOB_RECURSE plain_sources CONFIGURE_DEPENDS src/base/*.c src/channel/*.c src/confine/*.c
    src/link/*.c src/share/*.c src/layers/host.c src/layers/unseen.c src/policy/quantity.c)
  list(FILTER plain_sources EXCLUDE REGEX "/(filter_compiler|syscalls)\\.c$")
  add_library(plain STATIC ${plain_sources})
  add_dependencies(plain filters)
  target_link_libraries(plain PUBLIC settings ${JANSSON_STATIC_LIBRARY})
  hutch_plain_program(hutch-agent-static ${libexec}/guest agent)
  hutch_plain_program(hutch-init ${libexec}/guest init)
else()
  hutch_program(hutch-init ${libexec}/guest STATIC SOURCES src/init/main.c USES init)
endif()

# The guest's Python loads this, so it is never sanitized, and has its own copy of what it needs.
add_library(hutch-join MODULE
  src/isolation/process/join.c src/isolation/process/pages.c src/isolation/process/reseed.c
  src/confine/cgroup.c
  src/confine/creds.c src/confine/filter.c src/confine/rlimits.c src/base/fd.c src/base/socket.c)
add_dependencies(hutch-join filters)
target_link_libraries(hutch-join PRIVATE settings)
set_target_properties(hutch-join PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/${libexec}/guest)
install(TARGETS hutch-join DESTINATION ${libexec}/guest)

# And QEMU loads this.
add_library(hutch-ram MODULE src/driver/ram_preload.c)
target_link_libraries(hutch-ram PRIVATE settings)
set_target_properties(hutch-ram PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/${libexec}/guest)
install(TARGETS hutch-ram DESTINATION ${libexec}/guest)

# And every program in a sandbox loads this, under a gVisor that needs it.
add_library(hutch-stat MODULE src/init/gvisor/stat_preload.c)
target_link_libraries(hutch-stat PRIVATE settings)
target_compile_options(hutch-stat PRIVATE -fno-stack-protector)
target_link_options(hutch-stat PRIVATE -nostdlib -Wl,-z,undefs,-z,noseparate-code)
set_target_properties(hutch-stat PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/${libexec}/guest)
install(TARGETS hutch-stat DESTINATION ${libexec}/guest)

# This runs in any image, even an empty one, so it too is never sanitized.
set(copy_base accounts alloc buf error fd json path span strv text)
list(TRANSFORM copy_base REPLACE ".+" "src/base/\\0.c")
file(GLOB copy_sources CONFIGURE_DEPENDS src/build/copy/*.c)
add_executable(hutch-copy ${copy_sources} src/build/recipe/words.c src/confine/users.c ${copy_base})
target_link_libraries(hutch-copy PRIVATE settings ${JANSSON_STATIC_LIBRARY})
target_link_options(hutch-copy PRIVATE -static-pie)
set_target_properties(hutch-copy PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/${libexec}/guest)
install(TARGETS hutch-copy DESTINATION ${libexec}/guest)

include(cmake/Kernels.cmake)
include(cmake/Dashboard.cmake)
include(cmake/Manual.cmake)

configure_file(packaging/apparmor/hutch share/hutch/apparmor/hutch COPYONLY)
install(DIRECTORY packaging/apparmor packaging/systemd DESTINATION share/hutch)
install(FILES packaging/serve.json DESTINATION share/hutch)

file(GLOB policy_files CONFIGURE_DEPENDS RELATIVE ${CMAKE_SOURCE_DIR} profiles/*.json schema/*.json)
foreach(file IN LISTS policy_files)
  configure_file(${file} share/hutch/${file} COPYONLY)
endforeach()
install(DIRECTORY profiles schema DESTINATION share/hutch FILES_MATCHING PATTERN *.json)

file(GLOB_RECURSE recipe_files CONFIGURE_DEPENDS RELATIVE ${CMAKE_SOURCE_DIR} templates/*)
foreach(file IN LISTS recipe_files)
  configure_file(${file} share/hutch/${file} COPYONLY)
endforeach()
install(DIRECTORY templates DESTINATION share/hutch USE_SOURCE_PERMISSIONS)

if(HUTCH_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
