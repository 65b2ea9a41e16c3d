# Completions for shells, and man pages. hutch-manual makes both from the programs' own --help.

install(FILES packaging/completions/hutch.bash DESTINATION share/bash-completion/completions
  RENAME hutch)
install(FILES packaging/completions/hutch.zsh DESTINATION share/zsh/site-functions RENAME _hutch)
install(FILES packaging/completions/hutch.fish DESTINATION share/fish/vendor_completions.d)

# Programs for another machine cannot be asked.
if(NOT CMAKE_CROSSCOMPILING)
  set(pages ${CMAKE_BINARY_DIR}/share/man/man1)
  set(extras ${CMAKE_SOURCE_DIR}/packaging/manual.roff)
  add_custom_command(OUTPUT ${pages}/hutch.1
    COMMAND hutch-manual pages ${pages} ${extras}
    DEPENDS ${extras} hutch-manual hutch hutch-server hutch-mcp hutch-client hutch-kernel
      hutch-importer hutch-builder)
  add_custom_target(manual-pages ALL DEPENDS ${pages}/hutch.1)
  install(DIRECTORY ${pages} DESTINATION share/man)
endif()
