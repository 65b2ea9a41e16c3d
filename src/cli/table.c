#include "cli/table.h"

#include <stdio.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/text.h"

bool takes_colour(int fd)
{
	return isatty(fd) && !*(getenv("NO_COLOR") ?: "") &&
	       strcmp(getenv("TERM") ?: "dumb", "dumb") != 0;
}

/* With no row, the title. On the heap. */
static char *cell_of(const json_t *row, const struct column *column)
{
	const json_t *value = json_object_get(row, column->key);
	AUTO_BUF struct buf shown = { 0 };

	if (json_is_integer(value))
		return xformat("%lld", json_integer_value(value));
	text_add_escaped(&shown, span_of(row ? json_string_value(value) ?: "-" : column->title));
	return span_dup(buf_span(&shown));
}

static const char *colour_of(const json_t *row, const struct column *column, const char *cell)
{
	if (!row)
		return "1";
	if (strcmp(column->key, "state") != 0)
		return NULL;
	return strcmp(cell, "running") == 0 ? "32" : "33";
}

static void print_row(const struct column *columns, const json_t *row, const size_t *widths,
                      bool has_colour)
{
	for (const struct column *column = columns; column->key; column++) {
		AUTO_FREE char *cell = cell_of(row, column);
		const char *colour = has_colour ? colour_of(row, column, cell) : NULL;

		if (colour)
			printf("\033[%sm%s\033[0m", colour, cell);
		else
			fputs(cell, stdout);
		if (column[1].key)
			printf("%*s", (int)(widths[column - columns] - strlen(cell) + 2), "");
	}
	putchar('\n');
}

void table_print(const struct column *columns, const json_t *rows)
{
	size_t count = json_array_size(rows), column_count = 0;
	bool has_colour = takes_colour(STDOUT_FILENO);
	AUTO_FREE size_t *widths = NULL;

	for (const struct column *column = columns; column->key; column++) {
		size_t width = 0;

		for (size_t i = 0; i <= count; i++) {
			AUTO_FREE char *cell = cell_of(json_array_get(rows, i), column);

			width = MAX(width, strlen(cell));
		}
		APPEND(widths, column_count) = width;
	}
	if (count > 0)
		print_row(columns, NULL, widths, has_colour);
	for (size_t i = 0; i < count; i++)
		print_row(columns, json_array_get(rows, i), widths, has_colour);
}

void print_json(const json_t *value)
{
	AUTO_BUF struct buf text = { 0 };

	json_add_ascii(&text, value);
	puts(buf_string(&text));
}

int flush_results(struct error *err)
{
	return fflush(stdout) == 0 && !ferror(stdout) ? 0
	                                              : error_errno(err, "cannot write the result");
}
