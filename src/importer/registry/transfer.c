/* Redirects are followed here and not by libcurl, whose rules for credentials have varied. */
#include "importer/registry/transfer.h"

#include <arpa/inet.h>
#include <curl/curl.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <strings.h>

#include "base/alloc.h"
#include "importer/registry/vetting.h"

#define REDIRECTS_MAX 10
#define ATTEMPTS_MAX 5
#define FIRST_PAUSE_MS 200
#define PAUSE_MAX_MS 30000
#define CONNECT_S 30L
#define STALL_S 60L
#define REFUSAL_MAX (64 * KIB)
/* An attempt that brought this much does not count against the next. */
#define HEADWAY_BYTES MIB

struct attempt {
	struct transfer *transfer;
	CURL *curl;
	struct error *err;
	int sink_result;
	uint64_t position; /* in the whole body, of the next byte to come */
	uint64_t range_start;
	bool has_begun;
};

/* On the heap; empty if the URL is bad. */
static char *url_part(const char *url, CURLUPart which)
{
	CURLU *parsed = curl_url();
	char *part = NULL;

	if (curl_url_set(parsed, CURLUPART_URL, url, 0) == CURLUE_OK)
		curl_url_get(parsed, which, &part, CURLU_DEFAULT_PORT);

	char *copy = xstrdup(part ?: "");
	curl_free(part);
	curl_url_cleanup(parsed);
	return copy;
}

/* Also all that messages show of a URL, since the rest may hold a signature. */
static char *url_origin(const char *url)
{
	AUTO_FREE char *scheme = url_part(url, CURLUPART_SCHEME);
	AUTO_FREE char *host = url_part(url, CURLUPART_HOST), *port = url_part(url, CURLUPART_PORT);

	return xformat("%s://%s:%s", scheme, host, port);
}

bool url_is_loopback(const char *url)
{
	AUTO_FREE char *host = url_part(url, CURLUPART_HOST);
	struct in_addr address;

	return strcasecmp(host, "localhost") == 0 || strcmp(host, "[::1]") == 0 ||
	       (inet_pton(AF_INET, host, &address) == 1 &&
	        ntohl(address.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET);
}

static int check_scheme(const struct transfer_client *client, const char *url, struct error *err)
{
	AUTO_FREE char *scheme = url_part(url, CURLUPART_SCHEME), *origin = url_origin(url);

	if (strcmp(scheme, "https") == 0)
		return 0;
	if (strcmp(scheme, "http") != 0)
		return error_set(err, -EPERM,
		                 "the registry leads to a URL that is not HTTP or HTTPS");
	if (client->plain_http == PLAIN_HTTP_ANYWHERE ||
	    (client->plain_http == PLAIN_HTTP_LOOPBACK && url_is_loopback(url)))
		return 0;
	return error_set(err, -EPERM,
	                 "the registry leads to %s, without TLS; --plain-http allows that", origin);
}

static size_t on_header(char *data, size_t size, size_t len, void *context)
{
	struct attempt *attempt = context;
	struct span line = { data, len }, name, digits;

	if (!span_take_until(&line, ':', &name))
		return len;
	while (span_ends_with(line, "\n") || span_ends_with(line, "\r"))
		line.len--;
	line = span_trim(line);
	if (span_is_nocase(name, "content-type") && span_take_item(&line, ';', &digits))
		snprintf(attempt->transfer->type, MEDIA_TYPE_SIZE, "%.*s",
		         SPAN_SHOWN(span_trim(digits)));
	if (span_is_nocase(name, "content-range") && span_take_prefix(&line, "bytes ") &&
	    span_take_until(&line, '-', &digits))
		span_to_u64(digits, &attempt->range_start);
	if (span_is_nocase(name, "www-authenticate") &&
	    (!attempt->transfer->challenge || span_is_nocase(span_head(line, 6), "bearer"))) {
		free(attempt->transfer->challenge);
		attempt->transfer->challenge = span_dup(line);
	}
	return len;
}

static size_t on_body(char *data, size_t size, size_t len, void *context)
{
	struct attempt *attempt = context;
	struct transfer *transfer = attempt->transfer;
	struct span bytes = { data, len };

	curl_easy_getinfo(attempt->curl, CURLINFO_RESPONSE_CODE, &transfer->status);
	if (transfer->status != 200 && transfer->status != 206) {
		buf_add(&transfer->refusal, bytes);
		return buf_len(&transfer->refusal) > REFUSAL_MAX ? 0 : len;
	}
	/* A server may ignore the range that was asked for, and start again. */
	if (!TAKE(attempt->has_begun, true))
		attempt->position = transfer->status == 206 ? attempt->range_start : 0;
	if (attempt->position > transfer->delivered) {
		attempt->sink_result = error_set(attempt->err, -EPROTO,
		                                 "the registry sent another part than was asked");
		return 0;
	}
	bytes = span_after(bytes, MIN(len, transfer->delivered - attempt->position));
	attempt->position += len;
	transfer->delivered += bytes.len;
	attempt->sink_result = transfer->sink->write(transfer->sink, bytes, attempt->err);
	return attempt->sink_result < 0 ? 0 : len;
}

static void add_header(struct curl_slist **headers, const char *name, const char *value)
{
	AUTO_FREE char *line = value ? xformat("%s: %s", name, value) : NULL;

	if (line && !(*headers = curl_slist_append(*headers, line)))
		abort();
}

static void set_up(CURL *curl, const char *url, struct attempt *attempt)
{
	const char *roots = getenv("SSL_CERT_FILE"), *root_folder = getenv("SSL_CERT_DIR");

	curl_easy_reset(curl);
	curl_easy_setopt(curl, CURLOPT_URL, url);
	curl_easy_setopt(curl, CURLOPT_USERAGENT, "hutch/" HUTCH_VERSION);
	curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
	curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, (long)(256 * KIB));
	curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, CONNECT_S);
	curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
	curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, STALL_S);
	curl_easy_setopt(curl, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
	curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header);
	curl_easy_setopt(curl, CURLOPT_HEADERDATA, attempt);
	curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
	curl_easy_setopt(curl, CURLOPT_WRITEDATA, attempt);
	if (roots && *roots)
		curl_easy_setopt(curl, CURLOPT_CAINFO, roots);
	if (root_folder && *root_folder)
		curl_easy_setopt(curl, CURLOPT_CAPATH, root_folder);
	/* libcurl reads HTTPS_PROXY and NO_PROXY by itself. A proxy's loopback is not ours. */
	if (url_is_loopback(url))
		curl_easy_setopt(curl, CURLOPT_PROXY, "");
}

static int explain(CURLcode code, const char *detail, const char *url, struct error *err)
{
	AUTO_FREE char *origin = url_origin(url);

	/* libcurl would quote the variable, with the operator's password. */
	if (strstr(detail, "Unsupported proxy"))
		return error_set(err, -EINVAL,
		                 "%s: the host's HTTPS_PROXY, or a variable like it, is not a URL "
		                 "that libcurl can use",
		                 origin);
	error_set(err, -EAGAIN, "%s: %s", origin, *detail ? detail : curl_easy_strerror(code));
	if (code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE) {
		error_append(err, "; SSL_CERT_FILE names the authorities to trust");
		err->code = -EKEYREJECTED;
	} else if (code == CURLE_SSL_CONNECT_ERROR &&
	           (strstr(detail, "wrong version number") || strstr(detail, "packet length"))) {
		/* So OpenSSL says that the answer was not TLS. */
		error_append(err, "; if the registry has no TLS, give --plain-http");
		err->code = -EPROTONOSUPPORT;
	}
	return err->code;
}

static bool is_mirror(const struct transfer_client *client, const char *url)
{
	AUTO_FREE char *scheme = url_part(url, CURLUPART_SCHEME);
	AUTO_FREE char *mirror_url = xformat("%s://%s/", scheme, client->mirror ?: "");
	AUTO_FREE char *origin = url_origin(url), *mirror = url_origin(mirror_url);

	return client->mirror && strcasecmp(origin, mirror) == 0;
}

static int vet(const struct transfer_client *client, const char *url, const char *method,
               struct vetted *out, struct error *err)
{
	AUTO_FREE char *host = url_part(url, CURLUPART_HOST), *port = url_part(url, CURLUPART_PORT);
	AUTO_FREE char *path = url_part(url, CURLUPART_PATH);

	if (!client->network || is_mirror(client, url))
		return 0;
	return vet_request(client->network, &(struct vetted_request){ method, host, port, path },
	                   out, err);
}

/* -EAGAIN is a failure that may pass. */
static int request_once(struct transfer_client *client, struct transfer *transfer, const char *url,
                        struct error *err)
{
	CURL *curl = client->curl;
	AUTO_FREE char *origin = url_origin(url), *home = url_origin(transfer->url);
	AUTO_FREE char *range = xformat("bytes=%" PRIu64 "-", transfer->delivered);
	struct attempt attempt = { transfer, curl, err };
	bool is_home = strcasecmp(origin, home) == 0;
	struct curl_slist *headers = NULL;
	char detail[CURL_ERROR_SIZE] = "";
	struct vetted vetted = { 0 };
	int r = vet(client, url, transfer->form && is_home ? "POST" : "GET", &vetted, err);

	if (r < 0)
		return r;
	transfer_done(transfer);
	set_up(curl, url, &attempt);

	struct curl_slist pins = { vetted.pin };
	if (vetted.pin[0])
		curl_easy_setopt(curl, CURLOPT_RESOLVE, &pins);
	if (vetted.is_direct)
		curl_easy_setopt(curl, CURLOPT_PROXY, "");
	add_header(&headers, "Authorization", is_home ? transfer->authorization : NULL);
	add_header(&headers, "Accept", transfer->accept);
	add_header(&headers, "Range", transfer->delivered > 0 ? range : NULL);
	if (transfer->form && is_home)
		curl_easy_setopt(curl, CURLOPT_POSTFIELDS, transfer->form);
	curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
	curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, detail);

	CURLcode code = curl_easy_perform(curl);
	curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, NULL);
	curl_easy_setopt(curl, CURLOPT_RESOLVE, NULL);
	curl_slist_free_all(headers);
	curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &transfer->status);
	if (!is_home)
		free(TAKE_PTR(transfer->challenge));
	if (attempt.sink_result < 0)
		return attempt.sink_result;
	if (code == CURLE_OK || buf_len(&transfer->refusal) > REFUSAL_MAX)
		return 0;
	return explain(code, detail, url, err);
}

static int follow(struct transfer_client *client, struct transfer *transfer, struct error *err)
{
	AUTO_FREE char *url = xstrdup(transfer->url);

	for (int hops = 0; hops <= REDIRECTS_MAX; hops++) {
		char *next = NULL;
		int r = check_scheme(client, url, err);

		if (r < 0 || (r = request_once(client, transfer, url, err)) < 0)
			return r;
		curl_easy_getinfo(client->curl, CURLINFO_REDIRECT_URL, &next);
		if (transfer->status / 100 != 3 || !next)
			return 0;
		free(url);
		url = xstrdup(next);
	}
	return error_set(err, -ELOOP, "the registry redirects more than %d times", REDIRECTS_MAX);
}

static bool may_pass(long status)
{
	return status == 408 || status == 429 || (status >= 500 && status != 501);
}

int transfer_run(struct transfer_client *client, struct transfer *transfer, struct error *err)
{
	if (!client->curl && !(client->curl = curl_easy_init()))
		return error_set(err, -ENOMEM, "cannot start libcurl");
	for (int failures = 0;; failures++) {
		uint64_t before = transfer->delivered;
		int r = follow(client, transfer, err);
		curl_off_t asked_s = 0;

		if (r != -EAGAIN && (r < 0 || !may_pass(transfer->status)))
			return r;
		if (transfer->delivered - before >= HEADWAY_BYTES)
			failures = 0;
		curl_easy_getinfo(client->curl, CURLINFO_RETRY_AFTER, &asked_s);
		if (failures + 1 == ATTEMPTS_MAX || asked_s > PAUSE_MAX_MS / 1000) {
			if (r < 0)
				error_append(err, " (tried %d times)", failures + 1);
			return r;
		}
		poll(NULL, 0, MAX(FIRST_PAUSE_MS << failures, (int)MAX(asked_s, 0) * 1000));
	}
}

void transfer_done(struct transfer *transfer)
{
	free(TAKE_PTR(transfer->challenge));
	buf_done(&transfer->refusal);
	transfer->type[0] = '\0';
}

void transfer_client_hang_up(struct transfer_client *client)
{
	curl_easy_cleanup(TAKE_PTR(client->curl));
}
