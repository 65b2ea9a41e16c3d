#include "channel/frame.h"

#include "unit/fake_agent.h"

/* Agents outlive servers, so these bytes may never change. */
static void test_the_wire_format_is_fixed(void **state)
{
	AUTO_BUF struct buf fields = { 0 }, out = { 0 };

	field_add_number(&fields, FIELD_PID, 7);
	field_add_text(&fields, FIELD_TAG, NULL);
	field_add_text(&fields, FIELD_PATH, "/a");
	frame_add(&out, 0x01020304, FRAME_STARTED, 1, buf_span(&fields));
	expect_span(buf_span(&out),
	            SPAN("\0\0\0\x14\1\2\3\4\6\1" WITH_PID("\7") WITH_PATH("\2", "/a")));
}

static void test_a_frame_is_taken_whole_or_not_at_all(void **state)
{
	struct span wire = SPAN("\0\0\0\3\0\0\0\5\x10\2xyz"), in;
	struct frame frame;

	for (size_t len = 0; len < wire.len; len++) {
		in = span_head(wire, len);
		assert_int_equal(frame_take(&in, 3, &frame), -EAGAIN);
		assert_int_equal(in.len, len);
	}
	in = wire;
	assert_int_equal(frame_take(&in, 3, &frame), 0);
	assert_true(in.len == 0 && frame.stream == 5 && frame.type == FRAME_DATA);
	assert_true(frame.fd_count == 2 && frame.fds.count == 0);
	expect_span(frame.body, SPAN("xyz"));
}

static void test_a_length_is_judged_before_its_bytes_arrive(void **state)
{
	struct frame frame;

	assert_int_equal(frame_take(&SPAN("\0\1\0\0"), FRAME_BODY_MAX, &frame), -EAGAIN);
	assert_int_equal(frame_take(&SPAN("\0\1\0\1"), FRAME_BODY_MAX, &frame), -EMSGSIZE);
	assert_int_equal(frame_take(&SPAN("\xff\xff\xff\xff"), FRAME_BODY_MAX, &frame), -EMSGSIZE);
}

static void test_fields_must_add_up(void **state)
{
	const struct {
		const char *name;
		struct span body;
		int result;
	} cases[] = {
		{ "none", SPAN(""), 0 },
		{ "unknown tag", SPAN("\xee\0\0\0\1x"), 0 },
		{ "short value", SPAN("\xee\0\0\0\2x"), -EPROTO },
		{ "endless value", SPAN("\xee\xff\xff\xff\xffx"), -EPROTO },
		{ "byte left over", SPAN("\xee\0\0\0\1xy"), -EPROTO },
	};
	struct frame frame;

	ARRAY_EACH(row, cases) {
		AUTO_BUF struct buf wire = { 0 };

		frame_add(&wire, 1, FRAME_DONE, 0, row->body);
		struct span in = buf_span(&wire);
		expect(frame_take(&in, FRAME_BODY_MAX, &frame) == row->result, row->name);
	}
}

static void test_text_with_a_nul_is_not_cut_short(void **state)
{
	struct span good = SPAN(WITH_ARG("\2", "ls") WITH_PATH("\1", "p") WITH_ARG("\0", ""));
	struct span bad = SPAN(WITH_ARG("\3", "x\0y"));
	AUTO_FREE char *path = field_text(good, FIELD_PATH);
	AUTO_STRV struct strv list = { 0 };

	assert_string_equal(path, "p");
	assert_true(field_list(good, FIELD_ARG, &list));
	assert_int_equal(list.count, 2);
	assert_null(field_text(bad, FIELD_ARG));
	assert_false(field_list(bad, FIELD_ARG, &list));
}

static void test_a_short_number_is_absent(void **state)
{
	assert_int_equal(field_number(SPAN(WITH_PID("\7")), FIELD_PID, 9), 7);
	assert_int_equal(field_number(SPAN(WITH_PID("\7")), FIELD_SIZE, 9), 9);
	assert_int_equal(field_number(SPAN("\x0b\0\0\0\1\7"), FIELD_PID, 9), 9);
}

static void test_any_reported_error_is_a_negative_errno(void **state)
{
	static const struct {
		uint64_t sent;
		int code;
	} cases[] = {
		{ 0, 0 },
		{ ENOENT, -ENOENT },
		{ 4096, -EIO },
		{ 1ULL << 32, -EIO },
		{ UINT64_MAX, -EIO },
	};
	struct error err;

	ARRAY_EACH(row, cases) {
		AUTO_BUF struct buf fields = { 0 }, message = { 0 };

		add_repeated(&message, "%s%n", 1000);
		field_add_number(&fields, FIELD_ERRNO, row->sent);
		field_add(&fields, FIELD_MESSAGE, buf_span(&message));
		assert_int_equal(field_error(buf_span(&fields), &err), row->code);
		if (row->code < 0)
			expect_span(span_of(err.text),
			            span_head(buf_span(&message), sizeof(err.text) - 1));
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_the_wire_format_is_fixed),
		cmocka_unit_test(test_a_frame_is_taken_whole_or_not_at_all),
		cmocka_unit_test(test_a_length_is_judged_before_its_bytes_arrive),
		cmocka_unit_test(test_fields_must_add_up),
		cmocka_unit_test(test_text_with_a_nul_is_not_cut_short),
		cmocka_unit_test(test_a_short_number_is_absent),
		cmocka_unit_test(test_any_reported_error_is_a_negative_errno),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
