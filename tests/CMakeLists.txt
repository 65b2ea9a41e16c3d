# The tests that are written in C. `ctest` runs them all; none opens a network connection.

option(HUTCH_FUZZ "Also link the fuzz targets with libFuzzer, as fuzz-NAME; needs clang" OFF)

find_library(CMOCKA_LIBRARY cmocka)
hutch_require(CMOCKA_LIBRARY libcmocka-dev)

function(hutch_test name)
  add_test(NAME ${name} COMMAND ${name} ${ARGN})
  set_tests_properties(${name} PROPERTIES TIMEOUT 300)
endfunction()

add_library(mutator STATIC fuzz/mutator.c)
target_include_directories(mutator PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(mutator PUBLIC base ${JANSSON_LIBRARY})

add_library(passage STATIC fuzz/passage.c)
target_link_libraries(passage PUBLIC gateway mutator)

# What the product logs goes to support.c instead, where a test can read it.
add_library(unit-support OBJECT unit/support.c unit/fake_agent.c)
target_link_libraries(unit-support PUBLIC channel mutator ${CMOCKA_LIBRARY})
target_link_options(unit-support INTERFACE -Wl,--wrap=log_line)

# The program unit-NAME, from unit/NAME.c and the libraries that follow.
function(hutch_unit_test name)
  add_executable(unit-${name} unit/${name}.c)
  target_link_libraries(unit-${name} PRIVATE ${ARGN} unit-support)
  hutch_test(unit-${name})
endfunction()

foreach(name accounts buf channel frame json loop path span text tree)
  hutch_unit_test(${name})
endforeach()
hutch_unit_test(procs confine)
hutch_unit_test(lines review)
foreach(name address network quantity secret)
  hutch_unit_test(${name} policy)
endforeach()
foreach(name dns scram sigv4 sniff)
  hutch_unit_test(${name} gateway)
endforeach()
hutch_unit_test(exchange passage)
hutch_unit_test(policy cli)
hutch_unit_test(listener http)
hutch_unit_test(multipart http)
hutch_unit_test(request http)
hutch_unit_test(server http)
hutch_unit_test(connect api)
hutch_unit_test(run_out cli)
hutch_unit_test(sandbox sandbox -Wl,--wrap=isolation_open_for_server)

if(HUTCH_FUZZ)
  if(NOT CMAKE_C_COMPILER_ID STREQUAL "Clang" OR NOT HUTCH_SANITIZE)
    message(FATAL_ERROR "HUTCH_FUZZ needs -DCMAKE_C_COMPILER=clang and -DHUTCH_SANITIZE=ON.")
  endif()
  target_compile_options(checks INTERFACE -fsanitize=fuzzer-no-link)
  if(NOT LLHTTP_LIBRARY)
    target_compile_options(llhttp PRIVATE -fsanitize=fuzzer-no-link,address)
  endif()
endif()

# The program replay-NAME runs fuzz/NAME.c over its seeds, and over fixed mutations of them.
# To search for more: fuzz-NAME -max_total_time=30 NEW_FOLDER tests/fuzz/seeds/NAME
function(hutch_fuzz_target name library)
  add_executable(replay-${name} fuzz/${name}.c fuzz/replay.c)
  target_link_libraries(replay-${name} PRIVATE ${library} mutator)
  hutch_test(replay-${name} ${CMAKE_CURRENT_SOURCE_DIR}/fuzz/seeds/${name})
  if(HUTCH_FUZZ)
    add_executable(fuzz-${name} fuzz/${name}.c)
    target_link_libraries(fuzz-${name} PRIVATE ${library} mutator -fsanitize=fuzzer)
  endif()
endfunction()

hutch_fuzz_target(channel channel)
hutch_fuzz_target(dns gateway)
hutch_fuzz_target(exchange passage)
hutch_fuzz_target(git project)
hutch_fuzz_target(multipart http)
hutch_fuzz_target(policy policy)
hutch_fuzz_target(request http)
hutch_fuzz_target(screen cli)
hutch_fuzz_target(sniff gateway)
