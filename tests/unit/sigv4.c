#include "gateway/sigv4.h"

#include "unit/support.h"

#define SECRET_KEY "wJalrXUtnFEMI/K7MDENG+bPxRfiCYEXAMPLEKEY"
#define AUTHORIZATION                                                                              \
	"AWS4-HMAC-SHA256 Credential=%s/20150830/us-east-1/%s/aws4_request, SignedHeaders=%s, "    \
	"Signature=%s"
#define USUAL "host;x-amz-date"

struct signing_case {
	const char *line, *headers, *body, *service, *signed_headers;
	const char *signature; /* NULL if it is refused */
};

static void check(const struct signing_case *row)
{
	AUTO_FREE char *head = xformat(
		"%s HTTP/1.1\r\nHost: example.amazonaws.com\r\nX-Amz-Date: 20150830T123600Z\r\n%s"
		"Authorization: " AUTHORIZATION "\r\n\r\n",
		row->line, row->headers, "placeholder", row->service, row->signed_headers, "0");
	CLEANUP(http_parser_done) struct http_parser parser;
	CLEANUP(outgoing_done) struct outgoing request = { 0 };
	struct span in = span_of(head);
	struct error err = { 0 };

	http_parser_init_for(&parser, HTTP_PROXYING);
	expect(http_parse_head(&parser, &in, &err) == 0, err.text);
	outgoing_init(&request, &parser.request);

	int r = sigv4_sign(&request, span_of(row->body), "AKIDEXAMPLE", SECRET_KEY, &err);
	expect((r == 0) == (row->signature != NULL), head);
	if (r < 0)
		return;
	AUTO_FREE char *wanted = xformat(AUTHORIZATION, "AKIDEXAMPLE", row->service,
	                                 row->signed_headers, row->signature);
	expect_span(outgoing_find(&request, "Authorization")->value, span_of(wanted));
}

/* The signatures are botocore's. */
static void test_a_request_is_signed_as_aws_s_own_clients_do(void **state)
{
	static const struct signing_case cases[] = {
		{ "GET /", "", "", "service", USUAL,
		  "5fa00fa31553b73ebf1942676e86291e8372ff2a2260956d9b8aae1d763fbf31" },
		{ "GET /?b=2&a-b=3&a=%2F&a=%20&c", "", "", "service", USUAL,
		  "4bf7fcd26bf724f82c6beb387157e7f64c0aadab4d3e58c391bca140272f05dc" },
		{ "GET /a/./b/..//c%20d/", "", "", "service", USUAL,
		  "0199f7d0423fc4aaa8510c8d1a13325a375f02806f0459e47fa1d30b4884f786" },
		{ "GET /a/../c%20d", "X-Amz-Content-Sha256: UNSIGNED-PAYLOAD\r\n", "", "s3",
		  "host;x-amz-content-sha256;x-amz-date",
		  "bbd261cd68bcaa2ca4bcc4025e225d4d3f62c6a092b87eb94ec300779cd46840" },
		{ "POST /", "", "Action=ListUsers", "iam", USUAL,
		  "36b89abacdf4971d09c31bfc4b5b160c5d4fa3d70f5ab5071ca7931694566e97" },
		{ "GET /", "My: b   c\r\nMy: a\r\n", "", "service", "host;my;x-amz-date",
		  "9101fbabb4a662a47790377a286063a1ee532aa5810940ce8745c644f4f6a022" },
	};

	ARRAY_EACH(row, cases)
		check(row);
}

static void test_what_cannot_be_signed_safely_is_refused(void **state)
{
	static const struct signing_case cases[] = {
		{ "PUT /", "X-Amz-Content-Sha256: STREAMING-AWS4-HMAC-SHA256-PAYLOAD\r\n", "", "s3",
		  USUAL },
		{ "GET /", "", "", "two words", USUAL },
		{ "GET /", "", "", "service", "" },
		/* A name that is repeated would multiply the text to be hashed. */
		{ "GET /", "", "", "service", "host;host;x-amz-date" },
	};

	ARRAY_EACH(row, cases)
		check(row);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_a_request_is_signed_as_aws_s_own_clients_do),
		cmocka_unit_test(test_what_cannot_be_signed_safely_is_refused),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
