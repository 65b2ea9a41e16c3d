#include "api/e2b/options.h"

#include <inttypes.h>

#include "base/alloc.h"
#include "http/request.h"

#define YEAR_S (UINT64_C(365) * 86400)
#define TIMEOUT_MAX_S (10 * YEAR_S)
#define RETENTION_MAX_S (101 * YEAR_S)

static int allow(struct span name, const char *const *names, struct error *err)
{
	while (*names && !span_is(name, *names))
		names++;
	return *names ? 0
	              : error_set(
				err, -EINVAL,
				"this version of hutch does not support `%.*s` here; leave it out",
				SPAN_SHOWN(name));
}

int e2b_allow_fields(json_t *body, const char *const *names, struct error *err)
{
	const char *name;
	json_t *value;

	json_object_foreach(body, name, value) {
		if (!json_is_null(value) && allow(span_of(name), names, err) < 0)
			return err->code;
	}
	return 0;
}

int e2b_allow_parameters(struct span query, const char *const *names, struct error *err)
{
	struct span pair, name;

	while (span_take_item(&query, '&', &pair))
		if (span_take_item(&pair, '=', &name) && allow(name, names, err) < 0)
			return err->code;
	return 0;
}

int e2b_read_flag(json_t *body, const char *name, bool *out, struct error *err)
{
	json_t *value = json_object_get(body, name);

	if (json_is_boolean(value))
		*out = json_is_true(value);
	else if (value && !json_is_null(value))
		return error_set(err, -EINVAL, "%s must be true or false", name);
	return 0;
}

static int refuse_number(const char *name, uint64_t least, uint64_t most, struct error *err)
{
	return error_set(err, -EINVAL, "%s must be a whole number, from %" PRIu64 " to %" PRIu64,
	                 name, least, most);
}

int e2b_read_number(json_t *body, const char *name, uint64_t least, uint64_t most, uint64_t unit,
                    uint64_t *out, struct error *err)
{
	json_t *value = json_object_get(body, name);
	uint64_t number = (uint64_t)json_integer_value(value);

	if (!value || json_is_null(value))
		return 0;
	if (!json_is_integer(value) || number < least || number > most)
		return refuse_number(name, least, most, err);
	*out = number * unit;
	return 0;
}

int e2b_read_seconds(json_t *body, const char *name, uint64_t *out_ms, struct error *err)
{
	if (e2b_read_number(body, name, 0, TIMEOUT_MAX_S, 1000, out_ms, err) < 0)
		return error_set(err, -EINVAL, "%s must be a whole number of seconds, from 0",
		                 name);
	return 0;
}

int e2b_read_retention(json_t *body, uint64_t *out_ms, struct error *err)
{
	return e2b_read_number(body, "pausedRetentionSeconds", 1, RETENTION_MAX_S, 1000, out_ms,
	                       err);
}

int e2b_query_text(struct span query, const char *name, char **out, struct error *err)
{
	return http_query(query, name, out) ? 0 : error_set(err, -EINVAL, "%s is malformed", name);
}

int e2b_query_number(struct span query, const char *name, uint64_t least, uint64_t most,
                     uint64_t *out, struct error *err)
{
	AUTO_FREE char *text = NULL;
	int r = e2b_query_text(query, name, &text, err);

	if (r == 0 && text && *text &&
	    (!span_to_u64(span_of(text), out) || *out < least || *out > most))
		return refuse_number(name, least, most, err);
	return r;
}

int e2b_read_first_lifetime(json_t *body, uint64_t ceiling_ms, uint64_t *out_ms, struct error *err)
{
	uint64_t asked_ms = E2B_DEFAULT_TIMEOUT_MS;
	int r = e2b_read_seconds(body, "timeout", &asked_ms, err);

	*out_ms = asked_ms == E2B_DEFAULT_TIMEOUT_MS ? MIN(asked_ms, ceiling_ms) : asked_ms;
	return r;
}
