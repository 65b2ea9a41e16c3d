#include "policy/secret.h"

#include "policy/database.h"
#include "unit/support.h"

#define AUTO_DATABASE CLEANUP(database_done)

static void test_a_secret_is_bound_to_named_hosts_only(void **state)
{
	static const char *const bad[] = { "A=",           "A=public",        "A=*.com",
		                           "A=10.0.0.0/8", "A=canary",        "A=a.test,canary",
		                           "A=canary/+=",  "canary-1=a.test", "=a.test" };
	CLEANUP(secrets_done) struct secrets secrets = { 0 };
	struct error err;

	assert_int_equal(secrets_declare(&secrets, SPAN("B=a.test,*.b.test:8443"), &err), 0);
	assert_int_equal(secrets.items[0].host_count, 2);
	assert_string_equal(host_pattern_format(&secrets.items[0].hosts[0]).text, "a.test:443");
	assert_string_equal(host_pattern_format(&secrets.items[0].hosts[1]).text, "*.b.test:8443");
	ARRAY_EACH(text, bad) {
		expect(secrets_declare(&secrets, span_of(*text), &err) < 0, *text);
		expect(!strstr(err.text, "canary"), *text);
	}
}

static void test_credentials_are_told_from_settings(void **state)
{
	static const char *const credentials[] = { "OPENAI_API_KEY=12345678",
		                                   "db_password=12345678", "A=ghp_000000000000",
		                                   "URL=redis://a:b@c.test/0" };
	static const char *const settings[] = { "",
		                                "A=",
		                                "PATH=/usr/bin:/bin",
		                                "MAX_TOKEN=4096",
		                                "KEYBOARD=us-international",
		                                "SSH_KEY=/home/ann/key",
		                                "URL=https://a.test:8443/b@c" };

	ARRAY_EACH(text, credentials)
		expect(looks_like_credential(*text), *text);
	ARRAY_EACH(text, settings)
		expect(!looks_like_credential(*text), *text);
}

static void test_a_guest_gets_the_url_without_its_password(void **state)
{
	static const struct {
		const char *url, *password, *server, *for_guest;
		enum database_tls tls;
	} cases[] = {
		{ "postgres://app:pw@DB.test/shop", "pw", "db.test:5432",
		  "postgres://app:X@db.test:5432/shop?sslmode=disable", DATABASE_TLS_PREFER },
		{ "postgresql+psycopg://a%40b:p%2F:+w@[fd00::5]:6432/"
		  "s?sslmode=verify-full&application_name=x",
		  "p/:+w", "[fd00::5]:6432",
		  "postgresql+psycopg://a%40b:X@[fd00::5]:6432/"
		  "s?sslmode=disable&application_name=x",
		  DATABASE_TLS_VERIFY_FULL },
		{ "postgres://app:pw@127.0.0.1/s?sslmode=disable", "pw", "127.0.0.1:5432",
		  "postgres://app:X@host.hutch.internal:5432/s?sslmode=disable",
		  DATABASE_TLS_DISABLE },
		{ "postgres://app:pw@localhost/s?sslrootcert=/"
		  "ca&sslmode=require&channel_binding=require",
		  "pw", "localhost:5432",
		  "postgres://app:X@host.hutch.internal:5432/s?sslmode=disable",
		  DATABASE_TLS_VERIFY_CA },
		{ "postgres://app:pw@db.test/s?sslrootcert=system", "pw", "db.test:5432",
		  "postgres://app:X@db.test:5432/s?sslmode=disable", DATABASE_TLS_VERIFY_FULL },
	};
	struct error err;

	ARRAY_EACH(row, cases) {
		AUTO_DATABASE struct database database;

		expect(database_parse(span_of(row->url), &database, &err) == 0, row->url);
		AUTO_FREE char *for_guest = xformat("%sX%s", database.prefix, database.suffix);
		assert_string_equal(for_guest, row->for_guest);
		assert_string_equal(database.password, row->password);
		assert_string_equal(destination_format(&database.server).text, row->server);
		expect(database.tls == row->tls, row->url);
	}
}

static void test_a_bad_url_is_refused_without_being_repeated(void **state)
{
	static const struct {
		const char *url, *cause;
	} cases[] = {
		{ "canary", "--secret NAME=HOST" },
		{ "mysql://app:canary@db.test/s", "mysql://" },
		{ "app:canary@db.test://", "only to postgres://" },
		{ "postgres://canary@db.test/s", "its form" },
		{ "postgres://app:@db.test/s", "its form" },
		{ "postgres://app:canary@/s", "its form" },
		{ "postgres://app:canary@a.test,b.test/s", "one host" },
		{ "postgres://app:canary@x@db.test/s", "%XX" },
		{ "postgres://app:canary/x@db.test/s", "%XX" },
		{ "postgres://app:canary%00@db.test/s", "%XX" },
		{ "postgres://app:pw@db.test/s?canary", "malformed" },
		{ "postgres://app:pw@db.test/s?password=canary", "password is not supported" },
		{ "postgres://app:canary@db.test/s?host=other.test", "host is not supported" },
		{ "postgres://app:canary@db.test/s?sslmode=canary", "sslmode" },
	};
	struct error err;

	ARRAY_EACH(row, cases) {
		AUTO_DATABASE struct database database;

		expect(database_parse(span_of(row->url), &database, &err) < 0, row->url);
		expect_words(err.text, row->cause);
		expect(!strstr(err.text, "canary"), row->url);
	}
}

/* The host's roots vouch for anybody's certificate, so with them only the name proves anything. */
static void test_the_host_s_roots_are_never_used_without_the_name(void **state)
{
	static const char *const urls[] = {
		"postgres://a:b@db.test/s?sslmode=verify-ca",
		"postgres://a:b@db.test/s?sslrootcert=system&sslmode=require"
	};
	struct error err;

	ARRAY_EACH(url, urls) {
		AUTO_DATABASE struct database database;

		expect(database_parse(span_of(*url), &database, &err) < 0 ||
		               database.tls == DATABASE_TLS_VERIFY_FULL,
		       *url);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_a_secret_is_bound_to_named_hosts_only),
		cmocka_unit_test(test_credentials_are_told_from_settings),
		cmocka_unit_test(test_a_guest_gets_the_url_without_its_password),
		cmocka_unit_test(test_a_bad_url_is_refused_without_being_repeated),
		cmocka_unit_test(test_the_host_s_roots_are_never_used_without_the_name),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
