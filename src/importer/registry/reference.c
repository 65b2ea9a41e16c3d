#include "importer/registry/reference.h"

#include <regex.h>

#include "base/alloc.h"
#include "importer/source.h"

/* From the distribution specification. */
#define PART "[a-z0-9]+((\\.|_|__|-+)[a-z0-9]+)*"
#define REPOSITORY_PATTERN "^" PART "(/" PART ")*$"
#define TAG_PATTERN "^[a-zA-Z0-9_][a-zA-Z0-9._-]{0,127}$"
#define HOST_PATTERN "^([a-zA-Z0-9][a-zA-Z0-9.-]*|\\[[0-9a-fA-F:]+])(:[0-9]{1,5})?$"
#define NAME_LEN_MAX 255

static bool matches(const char *text, const char *pattern)
{
	regex_t compiled;

	if (strlen(text) > NAME_LEN_MAX ||
	    regcomp(&compiled, pattern, REG_EXTENDED | REG_NOSUB) != 0)
		return false;

	bool is_match = regexec(&compiled, text, 0, NULL, 0) == 0;
	regfree(&compiled);
	return is_match;
}

bool reference_host_is_valid(const char *host)
{
	return matches(host, HOST_PATTERN);
}

bool reference_is_docker_hub(struct span host)
{
	return span_is(host, DOCKER_HUB) || span_is(host, "index." DOCKER_HUB) ||
	       span_is(host, "registry-1." DOCKER_HUB);
}

int reference_parse(const char *text, struct reference *out, struct error *err)
{
	struct span digest = span_of(text), rest = digest, host = SPAN(DOCKER_HUB), first, name;
	int r;

	if (span_take_until(&digest, '@', &rest) &&
	    (r = source_parse_digest(digest, &out->digest, err)) < 0)
		return r;

	struct span after = rest;
	if (span_take_until(&after, '/', &first) &&
	    (span_has(first, '.') || span_has(first, ':') || span_is(first, "localhost"))) {
		host = first;
		rest = after;
	}
	if (span_take_until(&rest, ':', &name)) {
		out->tag = span_dup(rest);
	} else {
		name = rest;
		out->tag = *out->digest.text ? NULL : xstrdup("latest");
	}

	bool is_hub = reference_is_docker_hub(host);
	out->host = is_hub ? xstrdup(DOCKER_HUB) : span_dup(host);
	out->repository = xformat("%s%.*s", is_hub && !span_has(name, '/') ? "library/" : "",
	                          (int)name.len, name.data);
	if (!reference_host_is_valid(out->host) || !matches(out->repository, REPOSITORY_PATTERN) ||
	    (out->tag && !matches(out->tag, TAG_PATTERN)))
		return error_set(err, -EINVAL,
		                 "it is neither a file nor an image's reference, which is "
		                 "[HOST/]NAME[:TAG][@DIGEST] with NAME in lower case");
	return 0;
}

void reference_done(struct reference *reference)
{
	free(reference->host);
	free(reference->repository);
	free(reference->tag);
}
