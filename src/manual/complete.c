#include <stdio.h>

#include "base/alloc.h"
#include "base/json.h"
#include "base/strv.h"
#include "manual/help.h"
#include "manual/manual.h"

/* A shell puts a candidate on its command line as it is, and some of these come from a server. */
#define PLAIN "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_.:/@"

static const char *typed;

static void offer(struct span word, struct span meaning)
{
	AUTO_FREE char *text = span_dup(word);

	if (*text && *text != ':' && !text[strspn(text, PLAIN)] &&
	    strncmp(text, typed, strlen(typed)) == 0)
		printf("%s\t%.*s\n", text, SPAN_SHOWN(meaning));
}

static void offer_each(struct span words, char separator)
{
	for (struct span word; span_take_item(&words, separator, &word);)
		offer(span_trim(word), SPAN(""));
}

static void offer_listed(const char *command, const char *verb, const char *key)
{
	AUTO_BUF struct buf text = { 0 };
	json_t *row;
	size_t i;

	hutch_says(command, verb, "--json", &text);

	AUTO_JSON json_t *rows = json_loads(buf_string(&text), 0, NULL);
	json_array_foreach(rows, i, row)
		offer(json_span(json_object_get(row, key)), SPAN(""));
}

static bool has(struct span text, const char *part)
{
	return span_find(text, span_of(part)) != SIZE_MAX;
}

static void offer_value(const struct help_line *flag)
{
	struct span choices = flag->text, before;

	if (span_is(flag->name, "--isolation"))
		offer_each(SPAN("process gvisor microvm kubernetes landlock"), ' ');
	else if (span_is(flag->name, "--profile") && span_take_until(&choices, ':', &before))
		offer_each(choices, ',');
	else if (has(flag->value, "|"))
		offer_each(flag->value, '|');
	else if (has(flag->value, "FILE") || has(flag->value, "PATH") || has(flag->value, "FOLDER"))
		puts(":files");
	if (span_is(flag->name, "--template")) {
		offer(SPAN("host"), SPAN("The host's system folders"));
		offer_listed("template", "ls", "name");
	}
}

/* False if it is no flag that takes a value. */
static bool find_flag(struct span help, const char *word, struct help_line *out)
{
	while (help_take_line(&help, out))
		if (out->kind == LINE_ENTRY && *word == '-' && span_is(out->name, word))
			return out->value.len > 0;
	return false;
}

/* Those in the list, and the words in lower case that follow the subcommand in a usage. */
static void list_verbs(struct span help, struct strv *verbs, bool offers)
{
	for (struct help_line line; help_take_line(&help, &line);) {
		struct span rest = line.text, word;

		if (line.kind == LINE_ENTRY && *line.name.data != '-') {
			strv_push(verbs, span_dup(line.name));
			if (offers)
				offer(line.name, line.text);
		}
		for (size_t i = 0; line.kind == LINE_USAGE && span_take_item(&rest, ' ', &word);
		     i++) {
			span_take_prefix(&word, "[");

			AUTO_FREE char *text = span_dup(word);
			if (i < 2 || !*text || text[strspn(text, "abcdefghijklmnopqrstuvwxyz")])
				continue;
			strv_add(verbs, text);
			if (offers)
				offer(word, SPAN(""));
		}
	}
}

static void offer_flags(struct span help)
{
	for (struct help_line line; help_take_line(&help, &line);)
		if (line.kind == LINE_ENTRY && *line.name.data == '-')
			offer(line.name, line.text);
	offer(SPAN("--help"), SPAN("Show the flags"));
}

static void offer_operands(struct span help)
{
	struct help_line usage = { 0 };

	help_take_line(&help, &usage);
	if (has(usage.text, "ID:PATH"))
		puts(":files");
	else if (has(usage.text, "ID") || has(usage.text, "allow NAME") ||
	         has(usage.text, "publish NAME"))
		offer_listed("ls", NULL, "id");
	else
		puts(has(usage.text, "CMD") ? ":commands" : ":files");
}

void complete(char **words)
{
	AUTO_BUF struct buf help = { 0 }, own = { 0 };
	AUTO_STRV struct strv verbs = { 0 };
	struct help_line flag;
	size_t last = 0;

	for (; words[last + 1]; last++) {
		if (strcmp(words[last], "--") == 0) {
			puts(words[last + 2] ? ":files" : ":commands");
			return;
		}
	}
	typed = words[last];
	hutch_says(NULL, NULL, "--help", &help);
	list_verbs(buf_span(&help), &verbs, last == 0);
	if (last == 0 || !strv_has(&verbs, words[0]))
		return;
	buf_done(&help);
	strv_done(&verbs);
	hutch_says(words[0], NULL, "--help", &help);
	list_verbs(buf_span(&help), &verbs, last == 1 && *typed != '-');

	bool has_verb = last > 1 && strv_has(&verbs, words[1]) &&
	                hutch_says(words[0], words[1], "--help", &own);
	struct span text = buf_span(has_verb ? &own : &help);
	if (find_flag(text, words[last - 1], &flag))
		offer_value(&flag);
	else if (*typed == '-')
		offer_flags(text);
	else if (last > 1 || verbs.count == 0)
		offer_operands(text);
}
