/* What the unit tests share. */
#pragma once

/* cmocka needs these first. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/alloc.h"
#include "base/buf.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/loop.h"

/* Each of these names the row of a table that it failed on. */
#define expect(condition, row) expect_at(condition, #condition, row, __FILE__, __LINE__)
#define expect_span(actual, wanted) expect_span_at(actual, wanted, __FILE__, __LINE__)
#define expect_words(text, words) expect_words_at(text, words, __FILE__, __LINE__)
void expect_at(bool holds, const char *condition, const char *row, const char *file, int line);
void expect_span_at(struct span actual, struct span wanted, const char *file, int line);
void expect_words_at(const char *text, const char *words, const char *file, int line);

/* All that the product has logged since the fixture was set up, or since the last call. */
const char *take_log(void);
/* `len` zeros, which last. At most 8M. */
struct span zeros(size_t len);
void add_repeated(struct buf *out, const char *text, size_t times);
size_t count_open_fds(void);

/* The fixture gives a test the event loop and an empty current folder. It fails a test that leaves
 * a descriptor open. */
int fixture_set_up(void **state);
int fixture_tear_down(void **state);
#define FIXTURE_TEST(test) cmocka_unit_test_setup_teardown(test, fixture_set_up, fixture_tear_down)
const char *fixture_path(void);

void make_file(const char *path, struct span contents);
void expect_file(const char *path, struct span contents);
/* Does not follow a link. */
bool exists(const char *path);
size_t count_entries(const char *folder);

/* Runs the loop once, waiting no longer than that. */
void turn_loop(uint64_t wait_ms);
/* Runs the loop for long enough that two ends of a socket have nothing more to say. */
void settle(void);

#define WAIT_MAX_MS 30000
#define RUN_UNTIL(condition)                                                                       \
	for (uint64_t since_ = clock_monotonic_ms(); !(condition); turn_loop(10))                  \
	expect(clock_monotonic_ms() - since_ < WAIT_MAX_MS, "waiting for " #condition)
