#include "policy/database.h"

#include "base/alloc.h"
#include "base/text.h"

#define DEFAULT_PORT 5432
#define HOST_ALIAS "host.hutch.internal"

void database_done(struct database *database)
{
	if (database->password)
		explicit_bzero(database->password, strlen(database->password));
	free(database->user);
	free(database->password);
	free(database->name);
	free(database->root_certificate);
	free(database->prefix);
	free(database->suffix);
	*database = (struct database){ 0 };
}

static char *decode(struct span text)
{
	AUTO_BUF struct buf plain = { 0 };

	return text_decode_percent(&plain, text, false) ? span_dup(buf_span(&plain)) : NULL;
}

static int read_tls_mode(struct span value, struct database *out, struct error *err)
{
	static const char *const modes[] = { "disable", "prefer", "require", "verify-ca",
		                             "verify-full" };

	for (out->tls = 0; out->tls < ARRAY_LEN(modes); out->tls++)
		if (span_is(value, modes[out->tls]))
			return 0;
	out->tls = DATABASE_TLS_PREFER;
	return span_is(value, "allow")
	               ? 0
	               : error_set(err, -EINVAL, "its sslmode is not one of libpq's");
}

/* Keeps for the guest the parameters that are not about how to connect. */
static int read_parameters(struct span query, struct database *out, struct buf *kept,
                           struct error *err)
{
	static const char *const refused[] = { "host",
		                               "hostaddr",
		                               "port",
		                               "user",
		                               "password",
		                               "passfile",
		                               "service",
		                               "dbname",
		                               "sslcert",
		                               "sslkey",
		                               "sslpassword",
		                               "sslcrl",
		                               "oauth_client_secret",
		                               "scram_client_key",
		                               "scram_server_key" };
	struct span pair, key;
	bool uses_system_roots = false;

	while (span_take_item(&query, '&', &pair)) {
		struct span value = pair;

		if (!span_take_until(&value, '=', &key) || span_has(key, '%'))
			return error_set(err, -EINVAL, "its query is malformed");
		ARRAY_EACH(name, refused) {
			if (span_is(key, *name))
				return error_set(err, -ENOTSUP, "its parameter %s is not supported",
				                 *name);
		}
		if (span_is(key, "sslmode") && read_tls_mode(value, out, err) < 0)
			return err->code;
		if (span_is(key, "sslrootcert") && span_is(value, "system")) {
			uses_system_roots = true;
		} else if (span_is(key, "sslrootcert")) {
			free(out->root_certificate);
			out->root_certificate = decode(value);
		} else if (span_is(key, "channel_binding")) {
			out->binds_channel = span_is(value, "require");
		} else if (!span_take_prefix(&key, "ssl") && !span_is(key, "gssencmode")) {
			buf_format(kept, "&%.*s", (int)pair.len, pair.data);
		}
	}
	/* As libpq does. */
	if (out->root_certificate && out->tls == DATABASE_TLS_REQUIRE)
		out->tls = DATABASE_TLS_VERIFY_CA;
	if (uses_system_roots)
		out->tls = DATABASE_TLS_VERIFY_FULL;
	/* Anyone can get a certificate from the system's roots, for some name. */
	if (out->tls == DATABASE_TLS_VERIFY_CA && !out->root_certificate)
		return error_set(err, -EINVAL,
		                 "sslmode=verify-ca needs sslrootcert; or use verify-full");
	return 0;
}

static bool read_server(struct span authority, struct database *out)
{
	struct span host, port;

	out->server.port = DEFAULT_PORT;
	if (!authority_split(authority, &host, &port) ||
	    !destination_parse_host(host, &out->server) ||
	    (port.data && !port_parse(port, &out->server.port)))
		return false;

	const char *kind = *out->server.name.text ? NULL : ip_special_kind(&out->server.ip);
	out->seen_as = out->server;
	if (strcmp(out->server.name.text, "localhost") == 0 ||
	    (kind && strcmp(kind, "loopback") == 0))
		destination_parse_host(SPAN(HOST_ALIAS), &out->seen_as);
	return true;
}

static int check_scheme(struct span scheme, struct error *err)
{
	struct span rest = scheme, family = SPAN("");
	struct hostname plain;

	/* SQLAlchemy adds its driver's name, as in postgresql+psycopg. */
	span_take_item(&rest, '+', &family);
	if (span_is(family, "postgres") || span_is(family, "postgresql"))
		return 0;
	return error_set(err, -ENOTSUP,
	                 "hutch cannot log in to %.20s:// for a sandbox, only to postgres://",
	                 hostname_parse(family, &plain) ? plain.text : "such a URL");
}

int database_parse(struct span url, struct database *out, struct error *err)
{
	struct span scheme, location = SPAN(""), authority = SPAN(""), login, user;
	size_t scheme_len = span_find(url, SPAN("://"));
	AUTO_BUF struct buf kept = { 0 };

	*out = (struct database){ .tls = DATABASE_TLS_PREFER };
	if (scheme_len == SIZE_MAX)
		return error_set(err, -EINVAL,
		                 "it is not a postgres:// URL, so name the host that may have it: "
		                 "--secret NAME=HOST");
	span_take(&url, scheme_len, &scheme);
	if (check_scheme(scheme, err) < 0)
		return err->code;
	url = span_after(url, 3);
	span_take_item(&url, '?', &location);
	span_take_item(&location, '/', &authority);
	if (!span_take_until(&authority, '@', &login) || !span_take_until(&login, ':', &user) ||
	    user.len == 0 || login.len == 0 || !(out->user = decode(user)) ||
	    !(out->password = decode(login)) || !(out->name = decode(location)) ||
	    !read_server(authority, out))
		return error_set(
			err, -EINVAL,
			"its form must be postgres://USER:PASSWORD@HOST[:PORT][/DATABASE], with "
			"one host, and special characters written as %%XX");
	if (read_parameters(url, out, &kept, err) < 0)
		return err->code;
	out->prefix =
		xformat("%.*s://%.*s:", (int)scheme.len, scheme.data, (int)user.len, user.data);
	/* The way to the gateway never leaves the sandbox's own loopback. */
	out->suffix =
		xformat("@%s/%.*s?sslmode=disable%s", destination_format(&out->seen_as).text,
	                (int)location.len, location.len ? location.data : "", buf_string(&kept));
	return 0;
}
