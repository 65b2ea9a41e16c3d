#include "policy/quantity.h"

#include <inttypes.h>
#include <stdio.h>

#define SECOND 1000ULL
#define DAY (86400 * SECOND)

struct unit {
	const char *name;
	uint64_t scale;
};

/* Largest first, ended by the unit that a bare number has. */
static const struct unit size_units[] = {
	{ "T", 1024 * GIB }, { "G", GIB }, { "M", MIB }, { "K", KIB }, { "", 1 },
};
static const struct unit time_units[] = {
	{ "d", DAY }, { "h", 3600 * SECOND }, { "m", 60 * SECOND }, { "s", SECOND },
	{ "ms", 1 },  { "", SECOND },
};
static const struct unit core_units[] = { { "", 1000 } };
static const struct unit plain_units[] = { { "", 1 } };

static const struct kind {
	const char *name, *example;
	const struct unit *units;
	uint64_t least, most;
} kinds[LIMIT_COUNT] = {
	[LIMIT_MEMORY] = { "memory", "a size such as 512M or 2G", size_units, 8 * MIB, 1ULL << 50 },
	[LIMIT_CPUS] = { "cpus", "a number of cores such as 0.5 or 2", core_units, 10, 4096000 },
	[LIMIT_PIDS] = { "pids", "a whole number such as 512", plain_units, 1, 4000000 },
	[LIMIT_DISK] = { "disk", "a size such as 512M or 10G", size_units, MIB, 1ULL << 50 },
	[LIMIT_TIMEOUT] = { "timeout", "a time such as 30s, 5m or 2h", time_units, 1, 3650 * DAY },
};

const char *limit_name(enum limit limit)
{
	return kinds[limit].name;
}

static bool take_digits(struct span *in, struct span *out)
{
	size_t len = 0;

	while (len < in->len && in->data[len] >= '0' && in->data[len] <= '9')
		len++;
	return span_take(in, len, out) && len > 0;
}

static const struct unit *find_unit(const struct unit *units, struct span name)
{
	/* Sizes are powers of 1024, whether they are spelled G, GB or GiB. */
	if (units == size_units && name.len > 0) {
		struct span rest = span_after(name, 1);

		if (span_is_nocase(name, "b"))
			name.len = 0;
		else if (span_is_nocase(rest, "b") || span_is_nocase(rest, "ib") ||
		         span_is_nocase(rest, "i"))
			name.len = 1;
	}
	for (;; units++) {
		if (span_is_nocase(name, units->name))
			return units;
		if (!*units->name)
			return NULL;
	}
}

static bool parse_amount(const struct unit *units, struct span text, uint64_t *out)
{
	struct span whole, decimals = { 0 };
	uint64_t value = 0, fraction = 0, divisor = 1;

	bool has_whole = take_digits(&text, &whole);
	if (units != plain_units && span_take_prefix(&text, ".") ? !take_digits(&text, &decimals)
	                                                         : !has_whole)
		return false;
	const struct unit *unit = find_unit(units, span_trim(text));
	if (!unit)
		return false;

	decimals = span_head(decimals, 6);
	span_to_u64(decimals, &fraction);
	for (size_t i = 0; i < decimals.len; i++)
		divisor *= 10;
	if ((has_whole && !span_to_u64(whole, &value)) ||
	    __builtin_mul_overflow(value, unit->scale, &value) ||
	    __builtin_add_overflow(value, fraction * unit->scale / divisor, &value))
		value = UINT64_MAX;
	*out = value;
	return true;
}

int limit_parse(enum limit limit, struct span text, uint64_t *out, struct error *err)
{
	const struct kind *kind = &kinds[limit];
	uint64_t value;

	text = span_trim(text);
	if (span_is_nocase(text, "none")) {
		*out = UNLIMITED;
		return 0;
	}
	if (!parse_amount(kind->units, text, &value))
		return error_set(err, -EINVAL, "'%.*s' is not %s, or none", SPAN_SHOWN(text),
		                 kind->example);
	if (value < kind->least || value > kind->most)
		return error_set(err, -ERANGE, "'%.*s' is not between %s and %s; give %s, or none",
		                 SPAN_SHOWN(text), limit_format(limit, kind->least).text,
		                 limit_format(limit, kind->most).text, kind->example);
	*out = value;
	return 0;
}

struct quantity_text limit_format(enum limit limit, uint64_t value)
{
	struct quantity_text out = { "none" };
	const struct unit *unit = kinds[limit].units;

	if (value == UNLIMITED)
		return out;
	while (*unit->name && value % unit->scale != 0)
		unit++;
	if (value % unit->scale == 0)
		snprintf(out.text, sizeof(out.text), "%" PRIu64 "%s", value / unit->scale,
		         unit->name);
	else
		snprintf(out.text, sizeof(out.text), "%.7g", (double)value / (double)unit->scale);
	return out;
}

int size_parse(struct span text, uint64_t *out, struct error *err)
{
	if (!parse_amount(size_units, span_trim(text), out) || *out > INT64_MAX)
		return error_set(err, -EINVAL, "'%.*s' is not a size such as 100K or 5M",
		                 SPAN_SHOWN(text));
	return 0;
}
