# The kernel for R. src/agent/kernel.h lists the messages.
# Its own names live apart from the global environment, so that no cell can remove or mask them.
local(envir = new.env(parent = baseenv()), {
  # R cannot use a descriptor that it has inherited, so cat does.
  requests <- pipe("trap '' INT; exec cat <&3", "rb")
  plots <- file.path(tempdir(), "plots")

  send <- function(line) {
    flush(stdout())
    suspendInterrupts({
      link <- pipe("trap '' INT; exec cat >&3", "wb")
      writeLines(line, link, useBytes = TRUE)
      close(link)
    })
  }

  receive <- function() {
    digits <- raw()
    while (!identical(byte <- readBin(requests, "raw"), charToRaw("\n"))) {
      if (length(byte) == 0) quit(save = "no")
      digits <- c(digits, byte)
    }
    body <- readBin(requests, "raw", as.integer(rawToChar(digits)))
    strings <- readBin(body, "character", sum(body == 0))
    Encoding(strings) <- "UTF-8"
    list(variables = utils::head(strings, -2), code = strings[length(strings)])
  }

  to_json <- function(lines) {
    text <- iconv(enc2utf8(paste(lines, collapse = "\n")), "UTF-8", "UTF-8", sub = "?")
    bytes <- as.integer(iconv(text, "UTF-8", "UTF-16BE", toRaw = TRUE)[[1]])
    units <- colSums(matrix(bytes, 2) * c(256L, 1L))
    is_plain <- units >= 32 & units < 127 & units != 34 & units != 92
    pieces <- sprintf("\\u%04x", as.integer(units))
    pieces[is_plain] <- intToUtf8(units[is_plain], multiple = TRUE)
    paste0('"', paste(pieces, collapse = ""), '"')
  }

  to_base64 <- function(bytes) {
    padding <- -length(bytes) %% 3
    groups <- colSums(matrix(c(as.integer(bytes), integer(padding)), 3) * c(65536, 256, 1))
    sextets <- rbind(groups %/% 262144, groups %/% 4096, groups %/% 64, groups) %% 64
    digits <- c(LETTERS, letters, 0:9, "+", "/")[sextets + 1]
    digits[length(digits) + 1 - seq_len(padding)] <- "="
    paste(digits, collapse = "")
  }

  send_result <- function(is_main, members) {
    send(paste0('{"type":"result","is_main_result":', tolower(is_main), ",", members, "}"))
  }

  send_error <- function(name, condition) {
    call <- conditionCall(condition)
    is_ours <- is.null(call) || identical(call, quote(eval(expression, globalenv())))
    place <- if (is_ours) "" else paste(" in", deparse(call)[1])
    value <- if (is.null(conditionMessage(condition))) "" else conditionMessage(condition)
    send(paste0(
      '{"type":"error","name":', to_json(name), ',"value":', to_json(value),
      ',"traceback":', to_json(paste0(name, place, ": ", value)), "}"
    ))
  }

  open_plot <- function(...) {
    dir.create(plots, showWarnings = FALSE)
    grDevices::png(paste0(tempfile("", plots), "-%05d.png"), 840, 840, res = 120)
    plot_devices <<- c(plot_devices, grDevices::dev.cur())
  }

  send_plots <- function() {
    for (device in intersect(plot_devices, grDevices::dev.list())) grDevices::dev.off(device)
    plot_devices <<- NULL
    files <- list.files(plots, full.names = TRUE)
    on.exit(unlink(files))
    for (file in files[order(file.mtime(files))]) {
      picture <- to_base64(readBin(file, "raw", file.size(file)))
      send_result(FALSE, paste0('"text":"<plot>","png":"', picture, '"'))
    }
  }

  # Every value that R's own prompt would print is a result.
  evaluate <- function(code) {
    expressions <- parse(text = code, keep.source = FALSE)
    for (at in seq_along(expressions)) {
      expression <- expressions[[at]]
      outcome <- withVisible(eval(expression, globalenv()))
      if (outcome$visible) {
        # From the global environment, where the cells' own methods are.
        text <- utils::capture.output(eval(quote(base::print(value)), outcome, globalenv()))
        if (length(text) > 0) {
          send_result(at == length(expressions), paste0('"text":', to_json(text)))
        }
      }
    }
  }

  set_variables <- function(values) {
    Sys.unsetenv(names(values)[is.na(values)])
    if (!all(is.na(values))) do.call(Sys.setenv, as.list(values[!is.na(values)]))
  }

  guarded <- function(work) {
    tryCatch(
      allowInterrupts(work),
      error = function(condition) send_error("Error", condition),
      interrupt = function(condition) send_error("Interrupted", condition)
    )
  }

  to_values <- function(variables) {
    structure(sub("^[^=]*=", "", variables), names = sub("=.*", "", variables))
  }

  renew <- function(variables) {
    if (length(variables) > 0) set_variables(to_values(variables))
    source <- file("/dev/urandom", "rb", raw = TRUE)
    on.exit(close(source))
    set.seed(sum(as.integer(readBin(source, "raw", 4)) * 256^(0:3)) %/% 2)
  }

  run <- function(request) {
    values <- to_values(request$variables)
    if (length(values) > 0) {
      before <- Sys.getenv(names(values), NA, names = TRUE)
      on.exit(set_variables(before))
      set_variables(values)
    }
    guarded(evaluate(request$code))
    guarded(send_plots())
  }

  plot_devices <- NULL
  count <- 0L
  options(device = open_plot, warn = 1)
  suspendInterrupts({
    send("H")
    repeat {
      request <- receive()
      if (identical(request$variables[1], "=")) {
        renew(request$variables[-1])
        send("D")
        next
      }
      # An interrupt that came too late for the last cell is not for this one.
      tryCatch(allowInterrupts(Sys.sleep(0)), interrupt = identity)
      count <- count + 1L
      send(sprintf('{"type":"number_of_executions","execution_count":%d}', count))
      run(request)
      send("D")
    }
  })
})
