# How hutch's libraries and programs are built.

add_library(settings INTERFACE)
target_include_directories(settings INTERFACE
  ${CMAKE_SOURCE_DIR}/src ${CMAKE_BINARY_DIR}/generated)
target_compile_definitions(settings INTERFACE _GNU_SOURCE HUTCH_VERSION="${PROJECT_VERSION}")
target_compile_options(settings INTERFACE
  -Werror -Wall -Wextra -Wshadow -Wconversion -Wformat=2 -Wvla -Wundef -Wstrict-prototypes
  -Wmissing-prototypes -Wimplicit-fallthrough
  -Wno-sign-conversion -Wno-unused-parameter -Wno-missing-field-initializers -Wno-format-nonliteral
  $<$<C_COMPILER_ID:GNU>:-Wno-format-truncation>
  $<$<C_COMPILER_ID:Clang>:-Wno-unused-variable> # it takes one that is only cleaned up for unused
  -fstack-protector-strong -fstack-clash-protection -ffunction-sections -fdata-sections
  -ffile-prefix-map=${CMAKE_SOURCE_DIR}/=)
target_link_options(settings INTERFACE -Wl,--gc-sections,--as-needed,-z,relro,-z,now)

add_library(checks INTERFACE)
if(HUTCH_SANITIZE)
  set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
  target_compile_options(checks INTERFACE ${sanitizers} -fno-omit-frame-pointer -U_FORTIFY_SOURCE)
  target_link_options(checks INTERFACE ${sanitizers})
else()
  target_compile_options(checks INTERFACE
    $<$<NOT:$<CONFIG:Debug>>:-U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=2>)
endif()

# A library of the C files beneath src/NAME, but those whose names match WITHOUT.
function(hutch_library name)
  cmake_parse_arguments(arg "" "WITHOUT" "USES" ${ARGN})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/${name}/*.c)
  if(arg_WITHOUT)
    list(FILTER sources EXCLUDE REGEX "/(${arg_WITHOUT})\\.c$")
  endif()
  add_library(${name} STATIC ${sources})
  target_link_libraries(${name} PUBLIC settings checks ${arg_USES})
endfunction()

# STATIC is for programs that must start fast, or run in any root.
function(hutch_program name folder)
  cmake_parse_arguments(arg "STATIC" "" "SOURCES;USES" ${ARGN})
  add_executable(${name} ${arg_SOURCES})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/${folder})
  if(arg_STATIC AND NOT HUTCH_SANITIZE)
    target_link_libraries(${name} PRIVATE ${arg_USES} base ${JANSSON_STATIC_LIBRARY})
    target_link_options(${name} PRIVATE -static-pie)
  else()
    target_link_libraries(${name} PRIVATE ${arg_USES} base
      -Wl,--push-state,--no-as-needed ${JANSSON_LIBRARY} -Wl,--pop-state)
    target_link_options(${name} PRIVATE -pie)
  endif()
  install(TARGETS ${name} DESTINATION ${folder})
endfunction()

# In a sanitized build: a static program of all in src/PART, on the unsanitized library `plain`.
function(hutch_plain_program name folder part)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/${part}/*.c)
  list(FILTER sources EXCLUDE REGEX "_preload\\.c$")
  add_executable(${name} ${sources})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/${folder})
  target_link_libraries(${name} PRIVATE plain)
  target_link_options(${name} PRIVATE -static-pie)
  install(TARGETS ${name} DESTINATION ${folder})
endfunction()
