# The dashboard's files, and xterm.js for its terminal. That comes from its makers' packages on npm,
# as Debian 12's package of it does not work. To build offline, put the two archives into the folder
# that HUTCH_DOWNLOADS names. Without them, all but the terminal works.

set(dashboard share/hutch/dashboard)
file(GLOB dashboard_files CONFIGURE_DEPENDS dashboard/*.html dashboard/*.css dashboard/*.js
  dashboard/*.svg)
foreach(file IN LISTS dashboard_files)
  get_filename_component(name ${file} NAME)
  configure_file(${file} ${dashboard}/${name} COPYONLY)
endforeach()
install(DIRECTORY ${CMAKE_BINARY_DIR}/${dashboard} DESTINATION share/hutch)

set(downloads ${CMAKE_BINARY_DIR}/downloads)
if(DEFINED ENV{HUTCH_DOWNLOADS})
  set(downloads $ENV{HUTCH_DOWNLOADS})
endif()

function(hutch_has_digest file digest out)
  if(EXISTS ${file})
    file(SHA256 ${file} found)
  endif()
  string(COMPARE EQUAL "${found}" ${digest} is_same)
  set(${out} ${is_same} PARENT_SCOPE)
endfunction()

# The rest are pairs: a file in the package, and its name in the dashboard.
function(hutch_take_from_npm package version digest)
  set(name ${package}-${version}.tgz)
  hutch_has_digest(${downloads}/${name} ${digest} is_there)
  if(NOT is_there)
    string(RANDOM draft)
    file(DOWNLOAD https://registry.npmjs.org/@xterm/${package}/-/${name} ${downloads}/${draft}
      TLS_VERIFY ON TIMEOUT 30 STATUS status)
    file(RENAME ${downloads}/${draft} ${downloads}/${name} RESULT ignored)
    hutch_has_digest(${downloads}/${name} ${digest} is_there)
  endif()
  if(NOT is_there)
    message(WARNING "The dashboard will have no terminal: ${downloads}/${name} could not be "
      "downloaded, or is not the file expected. ${status}")
    return()
  endif()
  set(unpacked ${CMAKE_BINARY_DIR}/npm/${package})
  file(ARCHIVE_EXTRACT INPUT ${downloads}/${name} DESTINATION ${unpacked})
  while(ARGN)
    list(POP_FRONT ARGN source target)
    configure_file(${unpacked}/package/${source} ${dashboard}/${target} COPYONLY
      NO_SOURCE_PERMISSIONS)
  endwhile()
endfunction()

hutch_take_from_npm(xterm 6.0.0 908e66e04af6c8dc6b00dd3b54de088e2e81e5ed866284fd6c2fb3c2d1c7a3f6
  lib/xterm.mjs xterm.js css/xterm.css xterm.css LICENSE xterm.LICENSE)
hutch_take_from_npm(addon-fit 0.11.0
  26003b4517a132b64e4ff228fd88a5fda3fff5e606c76093f6dcff772e9ecec0 lib/addon-fit.mjs xterm-fit.js)
