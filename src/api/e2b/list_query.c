#include "api/e2b/list_query.h"

#include <time.h>

#include "base/alloc.h"
#include "base/text.h"

#define PAIRS_MAX 64

/* The SDKs escape each key and value, then write the pairs as a query, and send that in one. */
static bool unescape(struct span text, struct buf *out)
{
	AUTO_BUF struct buf once = { 0 };

	if (!text_decode_percent(&once, text, true))
		return false;
	/* Other clients leave out the first step, and a "%" of theirs is no escape. */
	if (!text_decode_percent(out, buf_span(&once), false)) {
		buf_done(out);
		buf_add(out, buf_span(&once));
	}
	return true;
}

static bool read_metadata(struct list_query *query, struct span text)
{
	struct span pair, name;

	while (span_take_item(&text, '&', &pair)) {
		AUTO_BUF struct buf key = { 0 }, value = { 0 };

		if (!span_take_until(&pair, '=', &name) || !unescape(name, &key) ||
		    !unescape(pair, &value) || json_object_size(query->metadata) == PAIRS_MAX ||
		    json_object_get(query->metadata, buf_string(&key)) ||
		    json_object_set_new(query->metadata, buf_string(&key),
		                        json_string(buf_string(&value))) < 0)
			return false;
	}
	return true;
}

static bool read_state(struct list_query *query, struct span text)
{
	for (struct span state; span_take_item(&text, ',', &state);) {
		if (span_is(state, "running"))
			query->wants_running = true;
		else if (span_is(state, "paused"))
			query->wants_paused = true;
		else
			return false;
	}
	return true;
}

static bool read_template(struct list_query *query, struct span text)
{
	free(TAKE(query->template_name, span_dup(text)));
	return true;
}

static bool read_order(struct list_query *query, struct span text)
{
	query->oldest_first = span_is(text, "asc");
	return query->oldest_first || span_is(text, "desc");
}

static bool read_limit(struct list_query *query, struct span text)
{
	return span_to_u64(text, &query->limit) && query->limit >= 1 &&
	       query->limit <= LIST_PAGE_MAX;
}

static bool read_token(struct list_query *query, struct span text)
{
	return span_to_u64(text, &query->last_serial);
}

static bool take_number(struct span *in, size_t digits, const char *then, uint64_t most, int *out)
{
	struct span text;
	uint64_t value;

	if (!span_take(in, digits, &text) || !span_to_u64(text, &value) || value > most)
		return false;
	*out = (int)value;
	return span_take_prefix(in, then);
}

/* A "+" that was not escaped arrives as a space. */
static bool read_zone(struct span text, int *east_s)
{
	int sign = span_take_prefix(&text, "-") ? -1 : 1, hours, minutes;

	*east_s = 0;
	if (sign > 0 && !span_take_prefix(&text, "+") && !span_take_prefix(&text, " "))
		return span_is_nocase(text, "Z");
	if (!take_number(&text, 2, ":", 23, &hours) || !take_number(&text, 2, "", 59, &minutes))
		return false;
	*east_s = sign * (hours * 60 + minutes) * 60;
	return text.len == 0;
}

/* RFC 3339. What is finer than a millisecond is dropped. */
static bool read_start(struct list_query *query, struct span text)
{
	int year, month, day, east_s, digit, ms = 0;
	struct tm at = { 0 };

	if (!take_number(&text, 4, "-", 9999, &year) || !take_number(&text, 2, "-", 12, &month) ||
	    !take_number(&text, 2, "T", 31, &day) || !take_number(&text, 2, ":", 23, &at.tm_hour) ||
	    !take_number(&text, 2, ":", 59, &at.tm_min) ||
	    !take_number(&text, 2, "", 59, &at.tm_sec))
		return false;
	if (span_take_prefix(&text, ".")) {
		struct span rest = text;

		for (int worth = 100; take_number(&rest, 1, "", 9, &digit); worth /= 10) {
			ms += digit * worth;
			text = rest;
		}
	}
	at.tm_year = year - 1900;
	at.tm_mon = month - 1;
	at.tm_mday = day;
	if (!read_zone(text, &east_s))
		return false;
	int64_t seconds = timegm(&at) - east_s;
	query->started_from_ms = seconds < 0 ? 0 : (uint64_t)(seconds * 1000 + ms);
	/* timegm() carries a day that does not exist into another month. */
	return at.tm_mon == month - 1;
}

static const struct parameter {
	const char *name, *form;
	bool (*read)(struct list_query *query, struct span text);
} parameters[] = {
	{ "metadata", "KEY=VALUE&KEY=VALUE, escaped, with at most 64 keys, each once",
	  read_metadata },
	{ "state", "running, paused, or both with a comma", read_state },
	{ "template", "a template's name", read_template },
	{ "startedAfter", "a time such as 2030-01-31T12:00:00Z", read_start },
	{ "order", "asc or desc", read_order },
	{ "limit", "from 1 to 100", read_limit },
	{ "nextToken", "the X-Next-Token of the page before", read_token },
};

static int read_parameter(struct list_query *query, struct span name, struct span escaped,
                          struct error *err)
{
	AUTO_BUF struct buf text = { 0 };

	ARRAY_EACH(parameter, parameters) {
		if (!span_is(name, parameter->name))
			continue;
		if (text_decode_percent(&text, escaped, true) &&
		    parameter->read(query, buf_span(&text)))
			return 0;
		return error_set(err, -EINVAL, "%s must be %s", parameter->name, parameter->form);
	}
	return error_set(
		err, -EINVAL,
		"cannot list by `%.*s`; there are metadata, state, template, startedAfter, "
		"order, limit and nextToken",
		SPAN_SHOWN(name));
}

int list_query_parse(struct list_query *out, struct span query, struct error *err)
{
	struct span pair, name;
	int r = 0;

	*out = (struct list_query){ .metadata = json_object(), .limit = LIST_PAGE_MAX };
	/* One with no value is how some clients say nothing. */
	while (r == 0 && span_take_item(&query, '&', &pair))
		if (span_take_item(&pair, '=', &name) && pair.len > 0)
			r = read_parameter(out, name, pair, err);
	if (!out->wants_running && !out->wants_paused)
		out->wants_running = out->wants_paused = true;
	return r;
}

void list_query_done(struct list_query *query)
{
	json_decref(query->metadata);
	free(query->template_name);
}
