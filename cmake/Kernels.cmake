# The interpreter's kernels, which sandboxes see beneath /.hutch.

file(GLOB kernel_files CONFIGURE_DEPENDS RELATIVE ${CMAKE_SOURCE_DIR} kernels/*/*.*)
foreach(file IN LISTS kernel_files)
  get_filename_component(folder ${file} DIRECTORY)
  configure_file(${file} ${libexec}/guest/${file} COPYONLY)
  install(FILES ${file} DESTINATION ${libexec}/guest/${folder})
endforeach()
