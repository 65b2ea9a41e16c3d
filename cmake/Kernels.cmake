# The interpreter's kernels, which sandboxes see beneath /.hutch.

file(GLOB kernel_files CONFIGURE_DEPENDS RELATIVE ${CMAKE_SOURCE_DIR} kernels/python/*.py)
foreach(file IN LISTS kernel_files)
  configure_file(${file} ${libexec}/guest/${file} COPYONLY)
endforeach()
install(FILES ${kernel_files} DESTINATION ${libexec}/guest/kernels/python)
