#include "gateway/sniff.h"

#include "unit/support.h"

/* For a name of six bytes. */
#define ENTRY(name) "\0\0\6" name
#define SERVER_NAME(name) "\0\0\0\x0b\0\x09" ENTRY(name)
#define PADDING "\0\x15\0\2\0\0"

static struct buf hello_with(struct span extensions)
{
	struct span choices = SPAN("\0"
	                           "\0\2\x13\1"
	                           "\1\0");
	struct buf hello = { 0 };

	buf_add_be32(&hello, 1U << 24 | (uint32_t)(2 + 32 + choices.len + 2 + extensions.len));
	buf_add(&hello, SPAN("\3\3"));
	buf_add(&hello, zeros(32));
	buf_add(&hello, choices);
	buf_add_be16(&hello, (uint16_t)extensions.len);
	buf_add(&hello, extensions);
	return hello;
}

static struct buf in_records(struct span bytes, size_t size)
{
	struct buf out = { 0 };

	for (; bytes.len > 0; bytes = span_after(bytes, size)) {
		buf_add(&out, SPAN("\x16\3\1"));
		buf_add_be16(&out, (uint16_t)MIN(bytes.len, size));
		buf_add(&out, span_head(bytes, size));
	}
	return out;
}

static void test_a_hello_reads_the_same_however_it_is_cut(void **state)
{
	const struct {
		const char *what;
		struct span extensions;
		const char *name; /* NULL if it is bad */
	} cases[] = {
		{ "a name", SPAN(PADDING SERVER_NAME("A.Test") PADDING), "a.test" },
		{ "no name", SPAN(PADDING), "" },
		{ "no extensions", SPAN(""), "" },
		{ "two extensions", SPAN(SERVER_NAME("a.test") SERVER_NAME("b.test")) },
		{ "two names", SPAN("\0\0\0\x14\0\x12" ENTRY("a.test") ENTRY("b.test")) },
		{ "bytes after the list",
		  SPAN("\0\0\0\x14\0\x09" ENTRY("a.test") ENTRY("b.test")) },
		{ "another kind of name", SPAN("\0\0\0\x0b\0\x09\1\0\6a.test") },
		{ "an empty name", SPAN("\0\0\0\5\0\3\0\0\0") },
		{ "a NUL", SPAN(SERVER_NAME("a\0test")) },
		{ "an extension that overruns", SPAN(SERVER_NAME("a.test") "\0\x15\0\3\0") },
	};
	struct hostname name;

	ARRAY_EACH(row, cases) {
		AUTO_BUF struct buf hello = hello_with(row->extensions);

		for (size_t size = 1; size <= buf_len(&hello); size++) {
			AUTO_BUF struct buf records = in_records(buf_span(&hello), size);
			struct span bytes = buf_span(&records);

			for (size_t len = 0; len < bytes.len; len++)
				expect(sniff(span_head(bytes, len), &name) == PROTOCOL_UNDECIDED,
				       row->what);
			expect(sniff(bytes, &name) == (row->name ? PROTOCOL_TLS : PROTOCOL_BAD_TLS),
			       row->what);
			if (row->name)
				assert_string_equal(name.text, row->name);
		}
	}
}

static void test_first_words_tell_the_protocol(void **state)
{
	const struct {
		struct span bytes;
		enum protocol protocol;
	} cases[] = {
		{ SPAN("GET / HTTP/1.1\r\n"), PROTOCOL_HTTP },
		{ SPAN("\r\nGET / HTTP/1.1\r\n"), PROTOCOL_HTTP },
		{ SPAN("PROPFIND /a HTTP/1.0\n"), PROTOCOL_HTTP },
		{ SPAN("GET http://a.test/ HTTP/1.1\r\n"), PROTOCOL_HTTP },
		{ SPAN("GET / HTTP/1.1"), PROTOCOL_UNDECIDED },
		{ SPAN("GET /key\r\n"), PROTOCOL_OTHER },
		{ SPAN("PRI * HTTP/2.0\r\n"), PROTOCOL_OTHER },
		{ SPAN("SSH-2.0-client\r\n"), PROTOCOL_OTHER },
		{ SPAN("\0\0\0\x08"), PROTOCOL_OTHER },
		{ SPAN("\x16\3\1\0\0"), PROTOCOL_BAD_TLS },
		{ SPAN("\x16\3\1\0\1\2"), PROTOCOL_BAD_TLS },
		{ SPAN("\x16\3\1\0\1\1\x17\3\3"), PROTOCOL_BAD_TLS },
	};
	struct hostname name;

	ARRAY_EACH(row, cases) {
		expect(sniff(row->bytes, &name) == row->protocol, row->bytes.data);
		for (size_t len = 0; len < row->bytes.len; len++) {
			enum protocol early = sniff(span_head(row->bytes, len), &name);

			expect(early == PROTOCOL_UNDECIDED || early == row->protocol,
			       row->bytes.data);
		}
	}
}

static void test_an_endless_opening_is_decided(void **state)
{
	AUTO_BUF struct buf hello = hello_with(zeros(SNIFF_MAX)), line = { 0 };
	AUTO_BUF struct buf records = in_records(buf_span(&hello), KIB);
	struct hostname name;

	assert_int_equal(sniff(span_head(buf_span(&records), SNIFF_MAX), &name), PROTOCOL_BAD_TLS);
	buf_add(&line, SPAN("GET "));
	add_repeated(&line, "/", SNIFF_MAX);
	assert_int_equal(sniff(span_head(buf_span(&line), SNIFF_MAX), &name), PROTOCOL_HTTP);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_a_hello_reads_the_same_however_it_is_cut),
		cmocka_unit_test(test_first_words_tell_the_protocol),
		cmocka_unit_test(test_an_endless_opening_is_decided),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
