#include "api/mcp/rpc.h"

#include <stdarg.h>
#include <stdio.h>

#include "api/mcp/briefing.h"
#include "api/mcp/tools.h"

#define NEWEST "2026-07-28"
#define META "io.modelcontextprotocol/"
#define CACHE_FOR_MS 3600000

static const char *const older[] = { "2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05" };

bool mcp_is_older_version(struct span version)
{
	ARRAY_EACH(known, older) {
		if (span_is(version, *known))
			return true;
	}
	return false;
}

static json_t *list_versions(bool with_newest)
{
	json_t *list = with_newest ? json_pack("[s]", NEWEST) : json_array();

	ARRAY_EACH(known, older)
		json_array_append_new(list, json_string(*known));
	return list;
}

json_t *mcp_error(json_t *id, enum rpc_error code, const char *format, ...)
{
	char text[1024];
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	return json_pack("{s:s, s:O?, s:{s:i, s:o}}", "jsonrpc", "2.0", "id", id, "error", "code",
	                 code, "message", json_text(span_of(text)));
}

static json_t *refuse_version(const struct mcp_message *request, bool has_newest, const char *why)
{
	json_t *response = mcp_error(request->id, RPC_UNKNOWN_VERSION, "%s", why);

	json_object_set_new(json_object_get(response, "error"), "data",
	                    json_pack("{s:o, s:s}", "supported", list_versions(has_newest),
	                              "requested", request->version));
	return response;
}

json_t *mcp_refuse_newest(const struct mcp_message *request, const char *why)
{
	return refuse_version(request, false, why);
}

json_t *mcp_read(json_t *whole, struct mcp_message *out)
{
	json_t *id = json_object_get(whole, "id"), *params = json_object_get(whole, "params");
	const char *method = json_get_string(whole, "method");
	bool is_response = json_object_get(whole, "result") || json_object_get(whole, "error");
	bool has_id = json_is_string(id) || json_is_integer(id);

	*out = (struct mcp_message){ whole, method && has_id ? id : NULL, method ?: "", params,
		                     json_get_string(json_object_get(params, "_meta"),
		                                     META "protocolVersion") };
	if (!span_is(json_span(json_object_get(whole, "jsonrpc")), "2.0") ||
	    (method ? id && !has_id : !is_response) ||
	    (params && !json_is_object(params) && !json_is_null(params)))
		return mcp_error(has_id ? id : NULL, RPC_INVALID,
		                 "a message has `jsonrpc` \"2.0\", a `method`, and perhaps an `id` "
		                 "and an object of `params`");
	if (out->version && mcp_is_older_version(span_of(out->version)))
		out->version = NULL;
	return out->id && out->version && strcmp(out->version, NEWEST) != 0
	               ? refuse_version(out, true, "hutch does not know this version of MCP")
	               : NULL;
}

static json_t *identity(void)
{
	return json_pack("{s:s, s:s}", "name", "hutch", "version", HUTCH_VERSION);
}

json_t *mcp_result(const struct mcp_message *request, json_t *result)
{
	if (request->version)
		json_object_update_new(result, json_pack("{s:s, s:{s:o}}", "resultType", "complete",
		                                         "_meta", META "serverInfo", identity()));
	return json_pack("{s:s, s:O, s:o}", "jsonrpc", "2.0", "id", request->id, "result", result);
}

static json_t *cacheable(const struct mcp_message *request, json_t *result)
{
	if (request->version)
		json_object_update_new(result, json_pack("{s:i, s:s}", "ttlMs", CACHE_FOR_MS,
		                                         "cacheScope", "private"));
	return mcp_result(request, result);
}

json_t *mcp_answer(const struct mcp_message *request, const struct policy *policy)
{
	const char *wanted = json_get_string(request->params, "protocolVersion");

	if (strcmp(request->method, "initialize") == 0)
		return mcp_result(
			request,
			json_pack("{s:s, s:{s:{}}, s:o, s:o}", "protocolVersion",
		                  mcp_is_older_version(span_of(wanted)) ? wanted : older[0],
		                  "capabilities", "tools", "serverInfo", identity(), "instructions",
		                  mcp_briefing(policy)));
	if (strcmp(request->method, "server/discover") == 0 && request->version)
		return cacheable(request, json_pack("{s:o, s:{s:{}}, s:o}", "supportedVersions",
		                                    list_versions(true), "capabilities", "tools",
		                                    "instructions", mcp_briefing(policy)));
	if (strcmp(request->method, "tools/list") == 0)
		return cacheable(request, json_pack("{s:o}", "tools", tools_describe()));
	if (strcmp(request->method, "ping") == 0)
		return mcp_result(request, json_object());
	return mcp_error(request->id, RPC_NO_SUCH_METHOD,
	                 "hutch has no method %.100s; it offers only tools", request->method);
}
