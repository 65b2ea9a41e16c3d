#include "importer/registry/registry.h"

#include <stdio.h>

#include "base/alloc.h"
#include "base/json.h"
#include "base/text.h"

#define MIRROR_VARIABLE "HUTCH_REGISTRY_MIRROR"
#define MANIFEST_TYPES                                                                             \
	"application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, "    \
	"application/vnd.docker.distribution.manifest.list.v2+json, "                              \
	"application/vnd.docker.distribution.manifest.v2+json"

/* The value of one of a challenge's NAME=VALUE or NAME="VALUE", on the heap, or NULL. */
static char *challenge_parameter(struct span rest, const char *wanted)
{
	struct span name, plain = { 0 };
	uint8_t byte;

	while (span_take_until(&rest, '=', &name)) {
		AUTO_BUF struct buf value = { 0 };
		bool is_quoted = span_take_prefix(&rest, "\"");

		while (is_quoted && span_take_u8(&rest, &byte) && byte != '"')
			if (byte != '\\' || span_take_u8(&rest, &byte))
				buf_add_u8(&value, byte);
		span_take_item(&rest, ',', &plain);
		if (span_is_nocase(span_trim(name), wanted))
			return span_dup(is_quoted ? buf_span(&value) : span_trim(plain));
	}
	return NULL;
}

static int fail_refused(const struct registry *registry, const struct transfer *transfer,
                        const char *who, struct error *err)
{
	const struct credentials *credentials = &registry->credentials;
	AUTO_JSON json_t *body = NULL;

	json_parse_object(buf_span(&transfer->refusal), 0, &body, err);
	const char *message =
		json_get_string(json_array_get(json_object_get(body, "errors"), 0), "message");
	error_set(err, -EREMOTEIO, "%s%s answers %ld%s%.200s%s", who, registry->host,
	          transfer->status, message ? " (" : "", message ?: "", message ? ")" : "");
	if (transfer->status == 404)
		error_append(err, "; check the image's name and tag");
	else if (transfer->status == 429)
		error_append(err, "; wait, log in, or set " MIRROR_VARIABLE);
	else if (transfer->status != 401 && transfer->status != 403)
		return -EREMOTEIO;
	else if (credentials->basic || credentials->refresh_token)
		error_append(err, "; check the image's name, and the credentials in %s",
		             credentials->origin);
	else if (registry->client.network)
		error_append(err, "; check the image's name, or if it is private, give the build a "
		                  "username and a password");
	else
		error_append(
			err,
			"; check the image's name, or if it is private, log in with `docker login "
			"%s` or `skopeo login --authfile %s %s`",
			registry->host, credentials->origin ?: "~/.docker/config.json",
			registry->host);
	return -EREMOTEIO;
}

static void add_parameter(struct buf *query, const char *name, const char *value)
{
	if (!value)
		return;
	buf_format(query, "%s%s=", buf_len(query) ? "&" : "", name);
	text_add_percent(query, span_of(value), "");
}

static int take_token(struct registry *registry, struct span text, struct error *err)
{
	AUTO_JSON json_t *answer = NULL;

	json_parse_object(text, 0, &answer, err);
	struct span token = json_span(json_object_get(answer, "token"));
	if (token.len == 0)
		token = json_span(json_object_get(answer, "access_token"));
	if (token.len == 0 || span_has(token, '\r') || span_has(token, '\n'))
		return error_set(err, -EPROTO, "the token service of %s gave no usable token",
		                 registry->host);
	registry->authorization = xformat("Bearer %s", token.data);
	return 0;
}

/* The registry says where its token service is, which is often another host. */
static int fetch_token(struct registry *registry, struct span challenge, struct error *err)
{
	const struct credentials *credentials = &registry->credentials;
	AUTO_FREE char *realm = challenge_parameter(challenge, "realm");
	AUTO_FREE char *service = challenge_parameter(challenge, "service");
	AUTO_FREE char *scope = challenge_parameter(challenge, "scope")
	                                ?: xformat("repository:%s:pull", registry->repository);
	AUTO_FREE char *url = NULL, *basic = NULL;
	AUTO_BUF struct buf query = { 0 }, body = { 0 };
	struct buf_sink sink = buf_sink_of(&body, MIB);
	AUTO_TRANSFER struct transfer transfer = { realm, .sink = &sink.sink };

	if (!realm)
		return error_set(err, -EPROTO, "%s asks for a token, and does not say from where",
		                 registry->host);
	add_parameter(&query, "service", service);
	add_parameter(&query, "scope", scope);
	if (credentials->refresh_token) {
		add_parameter(&query, "grant_type", "refresh_token");
		add_parameter(&query, "client_id", "hutch");
		add_parameter(&query, "refresh_token", credentials->refresh_token);
		transfer.form = buf_string(&query);
	} else {
		url = xformat("%s%c%s", realm, strchr(realm, '?') ? '&' : '?', buf_string(&query));
		basic = credentials->basic ? xformat("Basic %s", credentials->basic) : NULL;
		transfer.url = url;
		transfer.authorization = basic;
	}

	int r = transfer_run(&registry->client, &transfer, err);
	if (r < 0)
		return r;
	return transfer.status == 200
	               ? take_token(registry, buf_span(&body), err)
	               : fail_refused(registry, &transfer, "the token service of ", err);
}

static int authorize(struct registry *registry, const struct transfer *refused, struct error *err)
{
	struct span challenge = span_of(refused->challenge), scheme = { 0 };
	struct credentials *credentials = &registry->credentials;
	int r;

	if (!credentials->origin && (r = credentials_find(registry->host, credentials, err)) < 0)
		return r;
	free(TAKE_PTR(registry->authorization));
	span_take_item(&challenge, ' ', &scheme);
	if (span_is_nocase(scheme, "bearer"))
		return fetch_token(registry, challenge, err);
	if (!span_is_nocase(scheme, "basic") || !credentials->basic)
		return fail_refused(registry, refused, "", err);
	registry->authorization = xformat("Basic %s", credentials->basic);
	return 0;
}

static int request(struct registry *registry, const struct blob *blob, struct transfer *transfer,
                   struct error *err)
{
	bool is_hub = strcmp(registry->host, DOCKER_HUB) == 0;
	AUTO_FREE char *url =
		xformat("%s://%s%s/v2/%s/%s/%s%s", registry->uses_tls ? "https" : "http",
	                is_hub ? "registry-1." : "", registry->host, registry->repository,
	                blob->is_manifest ? "manifests" : "blobs",
	                blob->name ? "" : "sha256:", blob->name ?: blob->digest.text);

	transfer->url = url;
	transfer->authorization = registry->authorization;
	transfer->accept = blob->is_manifest ? MANIFEST_TYPES : NULL;

	int r = transfer_run(&registry->client, transfer, err);
	transfer->url = NULL;
	return r;
}

static int fetch_blob(struct source *source, const struct blob *blob, struct sink *sink,
                      struct error *err)
{
	struct registry *registry = CONTAINER_OF(source, struct registry, source);
	AUTO_TRANSFER struct transfer transfer = { .sink = sink };
	int r = request(registry, blob, &transfer, err);

	if (r == -EPROTONOSUPPORT && !registry->has_answered &&
	    registry->client.plain_http == PLAIN_HTTP_LOOPBACK) {
		registry->uses_tls = false;
		r = request(registry, blob, &transfer, err);
	}
	registry->has_answered = true;
	/* A token may run out more than once during a long download that breaks. */
	for (uint64_t refused_at = UINT64_MAX; r == 0 && transfer.status == 401 &&
	                                       transfer.challenge &&
	                                       refused_at != transfer.delivered;) {
		refused_at = transfer.delivered;
		if ((r = authorize(registry, &transfer, err)) == 0)
			r = request(registry, blob, &transfer, err);
	}
	if (blob->is_manifest)
		snprintf(source->manifest_type, sizeof(source->manifest_type), "%s", transfer.type);
	if (r < 0 || transfer.status == 200 || transfer.status == 206)
		return r;
	return fail_refused(registry, &transfer, "", err);
}

int registry_init(struct registry *registry, const struct reference *reference,
                  const struct registry_access *access, struct error *err)
{
	/* A login for Docker Hub is not for its mirror. */
	const char *mirror = strcmp(reference->host, DOCKER_HUB) == 0 && !access->login
	                             ? getenv(MIRROR_VARIABLE)
	                             : NULL;
	bool plain_http = access->plain_http;
	struct span host = span_of(mirror && *mirror ? mirror : reference->host);

	if (!span_take_prefix(&host, "https://") && span_take_prefix(&host, "http://"))
		plain_http = true;
	*registry = (struct registry){
		.source = { fetch_blob },
		.repository = reference->repository,
		.host = span_dup(span_head(host, host.len - span_ends_with(host, "/"))),
		.uses_tls = !plain_http,
	};
	if (!reference_host_is_valid(registry->host))
		return error_set(err, -EINVAL,
		                 MIRROR_VARIABLE
		                 " must be HOST[:PORT], after http:// if it has no TLS");

	AUTO_FREE char *url = xformat("https://%s/", registry->host);
	registry->client.plain_http = plain_http             ? PLAIN_HTTP_ANYWHERE
	                              : url_is_loopback(url) ? PLAIN_HTTP_LOOPBACK
	                                                     : PLAIN_HTTP_NEVER;
	registry->client.network = access->network;
	registry->client.mirror = mirror && *mirror ? registry->host : NULL;
	if (access->login || access->is_stranger)
		credentials_from_client(access->login, &registry->credentials);
	return 0;
}

void registry_hang_up(struct registry *registry)
{
	transfer_client_hang_up(&registry->client);
}

void registry_done(struct registry *registry)
{
	registry_hang_up(registry);
	credentials_done(&registry->credentials);
	free(registry->authorization);
	free(registry->host);
}
