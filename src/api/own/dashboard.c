#include "api/own/dashboard.h"

#include "api/e2b/caller.h"
#include "api/e2b/ports.h"
#include "api/e2b/route.h"
#include "base/alloc.h"
#include "base/fd.h"
#include "base/program.h"
#include "http/listener.h"

#define FILE_MAX (4 * MIB)
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyz-."
/* xterm.js sets its styles from a script. */
#define CONTENT_POLICY                                                                             \
	"default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; img-src "        \
	"'self'; "                                                                                 \
	"connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "        \
	"require-trusted-types-for 'script'"

static const char *type_of(const char *name)
{
	static const struct {
		const char *ending, *type;
	} types[] = {
		{ ".html", "text/html; charset=utf-8" },
		{ ".css", "text/css; charset=utf-8" },
		{ ".js", "text/javascript; charset=utf-8" },
		{ ".svg", "image/svg+xml" },
	};

	ARRAY_EACH(known, types) {
		if (span_ends_with(span_of(name), known->ending))
			return known->type;
	}
	return NULL;
}

static void send_file(struct http_exchange *exchange, struct span path)
{
	AUTO_FREE char *name = path.len > 1 ? span_dup(span_after(path, 1)) : xstrdup("index.html");
	AUTO_FREE char *libexec = NULL;
	AUTO_BUF struct buf contents = { 0 }, file = { 0 };
	struct error err;

	if (!name[strspn(name, NAME_CHARACTERS)] && type_of(name) &&
	    program_find_libexec(&libexec, &err) == 0)
		buf_format(&file, "%s/../../share/hutch/dashboard/%s", libexec, name);
	http_dismiss(exchange);
	if (file_read(AT_FDCWD, buf_string(&file), &contents, FILE_MAX) < 0) {
		http_respond_error(exchange, 404, "the dashboard has no such page");
		return;
	}
	http_add_header(exchange, "Content-Security-Policy", CONTENT_POLICY);
	http_add_header(exchange, "Cross-Origin-Opener-Policy", "same-origin");
	http_add_header(exchange, "Cross-Origin-Resource-Policy", "same-origin");
	/* Guests' pages are of the same site, and must not share its process. */
	http_add_header(exchange, "Origin-Agent-Cluster", "?1");
	http_add_header(exchange, "Referrer-Policy", "same-origin");
	http_add_header(exchange, "Cache-Control", "no-store");
	http_respond(exchange, 200, type_of(name), buf_span(&contents));
}

/* Through a tunnel, the browser's port is not ours. */
static void show_the_way(const struct e2b_front *front, struct http_exchange *exchange)
{
	struct span host = http_header(http_request(exchange), "Host"), port = host, before;
	AUTO_FREE char *name = authority_host(front->domain);
	bool is_local = span_ends_with(span_of(name), ".localhost") && host_is_loopback(host);
	uint64_t number = 0;

	while (span_take_until(&port, ':', &before))
		continue;
	span_to_u64(port, &number);

	AUTO_FREE char *url =
		is_local && number > 0 && number <= UINT16_MAX
			? xformat("//" DASHBOARD_LABEL ".%s:%u/", name, (unsigned)number)
			: xformat("//" DASHBOARD_LABEL ".%s/", front->domain);
	http_dismiss(exchange);
	http_add_header(exchange, "Location", url);
	http_add_header(exchange, "Cache-Control", "no-store");
	http_respond(exchange, 302, NULL, SPAN(""));
}

static bool is_for_the_api(const struct e2b_addressee *to, const struct http_request *request)
{
	struct route_match match;

	if (to->id.data)
		return to->port == ENVD_PORT &&
		       routes_find(ENVD, request->method, request->path, &match);

	const struct route *route = routes_find(CONTROL, request->method, request->path, &match);
	return route && route->flags & ROUTE_DASHBOARD;
}

bool dashboard_answer(const struct e2b_front *front, struct http_exchange *exchange)
{
	const struct http_request *request = http_request(exchange);
	bool is_get = strcmp(request->method, "GET") == 0 || strcmp(request->method, "HEAD") == 0;
	bool is_ours = host_is_dashboard(front, request);
	bool asks_the_way =
		is_get && (span_is(request->path, "/") || span_is(request->path, "/dashboard") ||
	                   span_is(request->path, "/dashboard/"));

	if (!is_ours && !asks_the_way)
		return false;

	const struct e2b_addressee to = e2b_addressee(front, request);
	if (is_ours ? is_for_the_api(&to, request) : to.id.data != NULL)
		return false;
	if (!is_ours)
		show_the_way(front, exchange);
	else if (is_get && !to.id.data)
		send_file(exchange, asks_the_way ? SPAN("/") : request->path);
	else
		http_respond_error(exchange, 403,
		                   "this host has only the dashboard; the API is at api.%s",
		                   front->domain);
	return true;
}
