#include "policy/address.h"

#include "unit/support.h"

static struct ip ip_of(const char *text)
{
	struct ip ip = { { 0 } };

	expect(ip_parse(span_of(text), &ip), text);
	return ip;
}

static void test_a_name_has_one_form(void **state)
{
	static const struct {
		const char *text, *name;
	} cases[] = {
		{ "example.com", "example.com" },
		{ "ExAmPlE.COM", "example.com" },
		{ "example.com.", "example.com" },
		{ "_srv.a-b.example", "_srv.a-b.example" },
		{ "xn--bcher-kva.example", "xn--bcher-kva.example" },
		{ "1.2.3.4.example", "1.2.3.4.example" },
		{ "0xg", "0xg" },
		{ "intranet", "intranet" },
	};
	struct hostname name;

	ARRAY_EACH(row, cases) {
		expect(hostname_parse(span_of(row->text), &name), row->text);
		assert_string_equal(name.text, row->name);
	}
}

static void test_what_could_be_read_two_ways_is_no_host(void **state)
{
	const struct span cases[] = {
		SPAN(""),
		SPAN("."),
		SPAN(".example.com"),
		SPAN("example..com"),
		SPAN("example.com.."),
		SPAN("other.test\0.example.com"),
		SPAN("example.com\0"),
		SPAN("other.test%00.example.com"),
		SPAN("ex%61mple.com"),
		SPAN("example.com@other.test"),
		SPAN("other.test#.example.com"),
		SPAN("other.test/.example.com"),
		SPAN("other.test\\.example.com"),
		SPAN("[example.com]"),
		SPAN("example.com:80"),
		SPAN(" example.com"),
		SPAN("example.com\n"),
		SPAN("-a.example.com"),
		SPAN("*.example.com"),
		SPAN("b\xc3\xbc"
		     "cher.example"),
		SPAN("example\xe3\x80\x82"
		     "com"),
		SPAN("2130706433"),
		SPAN("127.1"),
		SPAN("0x7f.1"),
		SPAN("0X7F000001"),
		SPAN("0177.0.0.1"),
		SPAN("127.0.0.01"),
		SPAN("127.0.0.1."),
		SPAN("1.2.3.4.5"),
		SPAN("256.0.0.1"),
		SPAN("a.0x"),
		SPAN("127.0.0.1\0"),
		SPAN("fe80::1%lo"),
		SPAN("[::1]"),
	};
	struct destination to = { 0 };

	ARRAY_EACH(text, cases)
		expect(!destination_parse_host(*text, &to), text->data);
}

static bool parses_with(size_t labels, size_t last_len)
{
	AUTO_BUF struct buf text = { 0 };
	struct hostname name;

	add_repeated(&text, "a.", labels);
	add_repeated(&text, "b", last_len);
	return hostname_parse(buf_span(&text), &name);
}

static void test_names_and_labels_have_their_lengths(void **state)
{
	assert_true(parses_with(1, 63));
	assert_false(parses_with(1, 64));
	assert_true(parses_with(126, 1));
	assert_false(parses_with(126, 2));
}

static void test_addresses_are_classed(void **state)
{
	static const struct {
		const char *kind, *addresses;
	} cases[] = {
		{ "public",
		  "1.1.1.1 9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 172.15.255.255 "
		  "172.32.0.0 169.255.0.0 198.20.0.0 223.255.255.255 ::ffff:8.8.8.8 "
		  "2606:4700::1111 2001:4860::8888" },
		{ "loopback",
		  "127.0.0.1 127.255.255.255 0.0.0.0 0.1.2.3 ::1 ::ffff:127.0.0.1 ::ffff:7f00:1" },
		{ "private",
		  "10.0.0.0 10.255.255.255 172.16.0.0 172.31.255.255 192.168.1.1 100.64.0.0 "
		  "100.100.100.200 100.127.255.255 fc00:: fd00:ec2::254 ::ffff:10.0.0.1" },
		{ "link-local", "169.254.169.254 169.254.170.2 168.63.129.16 fe80::1 febf::1 "
		                "::ffff:169.254.169.254" },
		{ "reserved",
		  "192.0.0.192 192.0.2.1 198.18.0.1 198.19.255.255 198.51.100.1 203.0.113.1 "
		  "224.0.0.1 240.0.0.1 255.255.255.255 :: ff02::1 fec0::1 2001:db8::1" },
		/* Each of these holds an IPv4 address. */
		{ "reserved",
		  "::127.0.0.1 ::ffff:0:10.0.0.1 64:ff9b::10.0.0.1 64:ff9b:1::1 2002:a00:1:: "
		  "2001:0:a00:1::" },
	};

	ARRAY_EACH(row, cases) {
		for (struct span rest = span_of(row->addresses), word;
		     span_take_item(&rest, ' ', &word);) {
			AUTO_FREE char *text = span_dup(word);
			struct ip ip = ip_of(text);

			expect(strcmp(ip_special_kind(&ip) ?: "public", row->kind) == 0, text);
		}
	}
}

static void test_a_range_ends_where_its_bits_say(void **state)
{
	static const struct {
		const char *text, *inside, *outside;
		bool is_special;
	} cases[] = {
		{ "10.1.0.0/16", "10.1.255.255", "10.2.0.0", true },
		{ "10.1.2.3", "::ffff:10.1.2.3", "10.1.2.2", true },
		{ "172.16.0.0/12", "172.31.255.255", "172.32.0.0", true },
		{ "172.0.0.0/11", "172.16.0.1", "172.32.0.0", false },
		{ "8.8.8.8/31", "8.8.8.9", "8.8.8.10", false },
		{ "0.0.0.0/0", "255.255.255.255", "2606:4700::", false },
		{ "::/0", "2606:4700::", "8.8.8.8", false },
		{ "fd00::/9", "fd7f::1", "fd80::", true },
	};
	static const char *const bad[] = { "10.0.0.1/8", "10.0.0.0/33",
		                           "10.0.0.0/",  "10.0.0.0/-1",
		                           "10/8",       "::/129",
		                           "/8",         "10.0.0.0/4294967304" };
	struct ip_range range;

	ARRAY_EACH(row, cases) {
		struct ip inside = ip_of(row->inside), outside = ip_of(row->outside);

		expect(ip_range_parse(span_of(row->text), &range), row->text);
		expect(ip_range_holds(&range, &inside) && !ip_range_holds(&range, &outside),
		       row->text);
		expect(ip_range_is_special(&range) == row->is_special, row->text);
	}
	ARRAY_EACH(text, bad)
		expect(!ip_range_parse(span_of(*text), &range), *text);
}

static void test_an_authority_is_split_and_written_back(void **state)
{
	static const struct {
		const char *text, *written; /* NULL if it is refused */
	} cases[] = {
		{ "Example.com", "example.com:1" },
		{ "example.com:65535", "example.com:65535" },
		{ "[FD00:0::5]:80", "[fd00::5]:80" },
		{ "fd00::5:80", "[fd00::5:80]:1" },
		{ "[::ffff:1.2.3.4]", "1.2.3.4:1" },
		{ "example.com:" },
		{ "example.com:0" },
		{ "example.com:65616" },
		{ "example.com:+80" },
		{ "example.com:80:80" },
		{ "example.com:80@other.test" },
		{ ":80" },
		{ "[example.com]:80" },
		{ "[1.2.3.4]" },
		{ "[::1" },
		{ "[::1]80" },
	};

	ARRAY_EACH(row, cases) {
		struct destination to = { .port = 1 };
		struct span host, port;
		bool parsed = authority_split(span_of(row->text), &host, &port) &&
		              destination_parse_host(host, &to) &&
		              (!port.data || port_parse(port, &to.port));

		expect(parsed == (row->written != NULL), row->text);
		if (parsed)
			assert_string_equal(destination_format(&to).text, row->written);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_a_name_has_one_form),
		cmocka_unit_test(test_what_could_be_read_two_ways_is_no_host),
		cmocka_unit_test(test_names_and_labels_have_their_lengths),
		cmocka_unit_test(test_addresses_are_classed),
		cmocka_unit_test(test_a_range_ends_where_its_bits_say),
		cmocka_unit_test(test_an_authority_is_split_and_written_back),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
