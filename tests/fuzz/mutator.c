#include "fuzz/mutator.h"

#include "base/macros.h"

#define EDITS_MAX 4
#define RUN_MAX 24

enum edit {
	FLIP_BIT,
	REPLACE_BYTE,
	INSERT_BYTE,
	DROP_RUN,
	COPY_RUN,
	EDIT_COUNT,
};

size_t random_below(uint64_t *state, size_t bound)
{
	*state = *state * 6364136223846793005ULL + 1442695040888963407ULL;
	return (size_t)(*state >> 33) % bound;
}

static uint8_t telling_byte(uint64_t *state)
{
	static const char telling[] = "\0\1\2\4\7\x10\x7f\x80\xff\r\n \"-./09:;\\";

	return (uint8_t)telling[random_below(state, sizeof(telling) - 1)];
}

static void edit_once(uint64_t *state, struct span in, struct buf *out)
{
	size_t at = random_below(state, in.len + 1), run = 1 + random_below(state, RUN_MAX);
	struct span rest = span_after(in, at);
	uint8_t byte;

	buf_add(out, span_head(in, at));
	switch (random_below(state, EDIT_COUNT)) {
	case FLIP_BIT:
		if (span_take_u8(&rest, &byte))
			buf_add_u8(out, (uint8_t)(byte ^ 1U << random_below(state, 8)));
		break;
	case REPLACE_BYTE:
		rest = span_after(rest, 1);
		buf_add_u8(out, telling_byte(state));
		break;
	case INSERT_BYTE:
		buf_add_u8(out, telling_byte(state));
		break;
	case DROP_RUN:
		rest = span_after(rest, run);
		break;
	default:
		buf_add(out, span_head(span_after(in, random_below(state, in.len + 1)), run));
	}
	buf_add(out, rest);
}

void mutate(uint64_t *state, struct span original, struct buf *out)
{
	AUTO_BUF struct buf current = { 0 };

	buf_add(&current, original);
	for (size_t edits = 1 + random_below(state, EDITS_MAX); edits > 0; edits--) {
		struct buf next = { 0 };

		edit_once(state, buf_span(&current), &next);
		buf_done(&current);
		current = next;
	}
	buf_add(out, buf_span(&current));
}
