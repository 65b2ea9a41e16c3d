#include "http/multipart.h"

#include "unit/support.h"

#define TYPE "multipart/form-data; boundary=edge"
#define PART(disposition) "--edge\r\nContent-Disposition: " disposition "\r\n\r\n"

/* A part is written as "(disposition:data)", the end as ".", and a failure as "!cause". */
static bool feed(struct multipart *parser, struct buf *pending, struct buf *transcript)
{
	struct span in = buf_span(pending), piece;
	struct error err;
	int event;

	while ((event = multipart_next(parser, &in, &piece, &err)) > MULTIPART_NEED_MORE) {
		if (event == MULTIPART_PART)
			buf_format(transcript, "(%.*s:", SPAN_SHOWN(piece));
		else if (event == MULTIPART_DATA)
			buf_add(transcript, piece);
		else
			buf_add_u8(transcript, event == MULTIPART_PART_END ? ')' : '.');
	}
	if (event < 0)
		buf_format(transcript, "!%s", err.text);
	buf_consume(pending, buf_len(pending) - in.len);
	return event == MULTIPART_NEED_MORE;
}

static void expect_transcript(struct span body, size_t first_len, size_t other_len,
                              struct span wanted)
{
	AUTO_BUF struct buf pending = { 0 }, transcript = { 0 };
	struct multipart parser;
	struct error err;

	assert_int_equal(multipart_init(&parser, SPAN(TYPE), &err), 0);
	for (size_t len = first_len; body.len > 0; len = other_len) {
		buf_add(&pending, span_head(body, len));
		body = span_after(body, len);
		if (!feed(&parser, &pending, &transcript))
			break;
	}
	expect_span(buf_span(&transcript), wanted);
}

#define NO_HEAD "!malformed multipart body: a part has no proper head"

static void test_a_form_reads_the_same_wherever_it_is_split(void **state)
{
	const struct {
		struct span body, transcript;
	} cases[] = {
		{ SPAN(PART("a") "one\r\n--edge--\r\n"), SPAN("(a:one).") },
		{ SPAN(PART("a") "\r\n" PART("b") "\0\r\n\r\n--edge--"), SPAN("(a:)(b:\0\r\n).") },
		{ SPAN("preamble\r\n" PART("a") "x\r\n--edge--\r\n" PART("b") "y"),
		  SPAN("(a:x).") },
		{ SPAN(PART("a") "--edge\n--edge\r\n--edg\r\r\n--edge--"),
		  SPAN("(a:--edge\n--edge\r\n--edg\r).") },
		{ SPAN("--edge\r\nA: b\r\ncontent-disposition:  a \r\nC: d\r\n\r\nx\r\n--edge--"),
		  SPAN("(a:x).") },
		{ SPAN("--edge\r\n\r\nx\r\n--edge--"), SPAN("(:x).") },
		{ SPAN("--edge--"), SPAN(".") },
		{ SPAN(PART("a") "x\r\n--edge"), SPAN("(a:x)") },
		{ SPAN(PART("a") "x\r\n--edges\r\n\r\n"), SPAN("(a:x)" NO_HEAD) },
		{ SPAN("--edge\nContent-Disposition: a\n\n"), SPAN(NO_HEAD) },
	};

	ARRAY_EACH(row, cases) {
		expect_transcript(row->body, 1, 1, row->transcript);
		for (size_t at = 0; at <= row->body.len; at++)
			expect_transcript(row->body, at, SIZE_MAX, row->transcript);
	}
}

static void test_nothing_but_data_may_be_long(void **state)
{
	static const struct {
		const char *start;
		size_t filler;
		const char *end, *transcript;
	} cases[] = {
		{ "", 15 * KIB, "--edge--", "." },
		{ "", 16 * KIB, "--edge--", "!malformed multipart body: no boundary" },
		{ "--edge\r\nA: ", 15 * KIB, "\r\n\r\n", "(:" },
		{ "--edge\r\nA: ", 16 * KIB, "\r\n\r\n", NO_HEAD },
	};

	ARRAY_EACH(row, cases) {
		AUTO_BUF struct buf body = { 0 };

		buf_add(&body, span_of(row->start));
		add_repeated(&body, "x", row->filler);
		buf_add(&body, span_of(row->end));
		expect_transcript(buf_span(&body), KIB, KIB, span_of(row->transcript));
		expect_transcript(buf_span(&body), SIZE_MAX, 0, span_of(row->transcript));
	}
}

static void test_a_boundary_has_1_to_70_characters(void **state)
{
	struct multipart parser;
	struct error err;

	for (size_t len = 0; len <= MULTIPART_BOUNDARY_MAX + 1; len++) {
		AUTO_BUF struct buf type = { 0 };

		buf_add(&type, SPAN("multipart/form-data; boundary="));
		add_repeated(&type, "b", len);
		if (len == 0 || len > MULTIPART_BOUNDARY_MAX) {
			assert_int_equal(multipart_init(&parser, buf_span(&type), &err), -EBADMSG);
			expect_words(err.text, "needs a boundary");
		} else {
			assert_int_equal(multipart_init(&parser, buf_span(&type), &err), 0);
			assert_int_equal(strlen(parser.delimiter), len + 4);
		}
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_a_form_reads_the_same_wherever_it_is_split),
		cmocka_unit_test(test_nothing_but_data_may_be_long),
		cmocka_unit_test(test_a_boundary_has_1_to_70_characters),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
