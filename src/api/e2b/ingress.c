#include "api/e2b/ingress.h"

#include "api/e2b/ports.h"
#include "base/alloc.h"
#include "policy/address.h"

#define PORT_VARIABLE "${PORT}"
#define HTTPS_PORTS_MAX 128

static json_t *get(json_t *rules, const char *key)
{
	return json_object_get(json_object_get(rules, "ingress"), key);
}

static int set(json_t *rules, const char *key, json_t *value)
{
	if (!json_object_get(rules, "ingress"))
		json_object_set_new(rules, "ingress", json_object());
	json_object_set(json_object_get(rules, "ingress"), key, value);
	return 0;
}

static char *expand(struct span mask, uint16_t port)
{
	AUTO_BUF struct buf host = { 0 };

	for (size_t at; (at = span_find(mask, SPAN(PORT_VARIABLE))) != SIZE_MAX;) {
		buf_add(&host, span_head(mask, at));
		buf_format(&host, "%u", port);
		mask = span_after(mask, at + strlen(PORT_VARIABLE));
	}
	buf_add(&host, mask);
	return span_dup(buf_span(&host));
}

int ingress_read_public(json_t *value, json_t *rules, struct error *err)
{
	if (!json_is_boolean(value))
		return error_set(err, -EINVAL, "it must be true or false");
	return set(rules, "private", json_boolean(json_is_false(value)));
}

int ingress_read_mask(json_t *value, json_t *rules, struct error *err)
{
	AUTO_FREE char *example = expand(json_span(value), UINT16_MAX);
	struct destination parsed;
	struct span host, port;

	if (!json_is_string(value) || span_has(json_span(value), '\0') ||
	    !authority_split(span_of(example), &host, &port) ||
	    !destination_parse_host(host, &parsed) ||
	    (port.data && !port_parse(port, &parsed.port)))
		return error_set(err, -EINVAL,
		                 "it must be HOST[:PORT], such as localhost:" PORT_VARIABLE);
	return set(rules, "host", value);
}

int ingress_read_https(json_t *value, json_t *rules, struct error *err)
{
	json_t *item;
	size_t i;

	if (!json_is_array(value) || json_array_size(value) > HTTPS_PORTS_MAX)
		return error_set(err, -EINVAL, "it must be a list of at most %d ports",
		                 HTTPS_PORTS_MAX);
	json_array_foreach(value, i, item) {
		json_int_t port = json_integer_value(item);

		if (port < 1 || port > UINT16_MAX || port == ENVD_PORT || port == INTERPRETER_PORT)
			return error_set(
				err, -EINVAL,
				"each must be a port from 1 to 65535, and not %d or %d, which "
				"are the API's",
				ENVD_PORT, INTERPRETER_PORT);
	}
	return set(rules, "https", value);
}

void ingress_describe(json_t *rules, json_t *network)
{
	json_object_update_new(network,
	                       json_pack("{s:b, s:O*, s:O*}", "allowPublicTraffic",
	                                 !ingress_is_private(rules), "maskRequestHost",
	                                 get(rules, "host"), "httpsPorts", get(rules, "https")));
}

bool ingress_is_private(json_t *rules)
{
	return json_is_true(get(rules, "private"));
}

bool ingress_has_tls(json_t *rules, uint16_t port)
{
	json_t *item;
	size_t i;

	json_array_foreach(get(rules, "https"), i, item) {
		if (json_integer_value(item) == port)
			return true;
	}
	return false;
}

char *ingress_masked_host(json_t *rules, uint16_t port)
{
	return get(rules, "host") ? expand(json_span(get(rules, "host")), port) : NULL;
}
