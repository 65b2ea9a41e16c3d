#include "api/api.h"

#include "api/e2b/ports.h"
#include "api/mcp/call.h"
#include "api/own/dashboard.h"
#include "api/own/keys.h"

/* For a load balancer or a kubelet, which have no key. */
static bool is_probe(const struct e2b_front *front, const struct http_request *request,
                     const char *path)
{
	return span_is(request->path, path) && !e2b_addressee(front, request).id.data &&
	       (strcmp(request->method, "GET") == 0 || strcmp(request->method, "HEAD") == 0);
}

void api_handle(void *context, struct http_exchange *exchange)
{
	const struct e2b_front *front = context;
	const struct http_request *request = http_request(exchange);

	/* A page in the operator's browser can reach loopback through a name that it rebinds. */
	if (!e2b_host_is_ours(front, request)) {
		http_respond_error(exchange, 403,
		                   "the Host header must be localhost or a loopback address, or be "
		                   "under the server's --domain");
	} else if (is_probe(front, request, "/healthz") ||
	           (!front->is_draining && is_probe(front, request, "/readyz"))) {
		http_dismiss(exchange);
		http_respond(exchange, 200, "text/plain", SPAN("ok\n"));
	} else if (front->is_draining) {
		http_dismiss(exchange);
		http_add_header(exchange, "Retry-After", "2");
		http_respond_error(exchange, 503, "the server is stopping");
	} else if (!dashboard_answer(front, exchange)) {
		e2b_handle(context, exchange);
	}
}

void api_done(void)
{
	own_keys_done();
	mcp_done();
	e2b_done();
}
