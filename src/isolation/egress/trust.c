#include "isolation/egress/trust.h"

#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/path.h"
#include "channel/gateway.h"
#include "isolation/egress/egress.h"

#define FOLDER "/etc/hutch"
#define BUNDLE FOLDER "/" TRUST_BUNDLE_NAME
#define KEYSTORE FOLDER "/" TRUST_KEYSTORE_NAME
#define BEGIN "-----BEGIN CERTIFICATE-----"
#define END "-----END CERTIFICATE-----"

static const char *const host_bundles[] = {
	"/etc/ssl/certs/ca-certificates.crt",
	"/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
	"/etc/ca-certificates/extracted/tls-ca-bundle.pem",
};
static const char *const host_keystores[] = {
	"/etc/ssl/certs/java/cacerts",
	"/etc/pki/ca-trust/extracted/java/cacerts",
};

/* Nothing else, since such a file may hold a private key too. */
static int add_certificates(struct buf *out, const char *path)
{
	AUTO_BUF struct buf text = { 0 };
	int r = file_read(AT_FDCWD, path, &text, GATEWAY_ROOTS_MAX / 4);
	struct span rest = buf_span(&text);

	for (size_t at; r == 0 && (at = span_find(rest, SPAN(BEGIN))) != SIZE_MAX;) {
		rest = span_after(rest, at + strlen(BEGIN));

		struct span body = span_head(rest, span_find(rest, SPAN("-----")));
		if (span_is(span_head(span_after(rest, body.len), strlen(END)), END))
			buf_format(out, BEGIN "%.*s" END "\n", (int)body.len, body.data);
	}
	return r;
}

int trust_init(struct trust *trust, const struct strv *env, struct error *err)
{
	const char *path = env_get(env, "SSL_CERT_FILE");

	*trust = (struct trust){ 0 };
	if (!path || !*path)
		return 0;
	ARRAY_EACH(bundle, host_bundles) {
		if (strcmp(path, *bundle) == 0)
			return 0;
	}
	int r = add_certificates(&trust->own_roots, path);
	return r < 0 ? error_sys(err, r, "SSL_CERT_FILE names %s, which cannot be read", path) : 0;
}

void trust_done(struct trust *trust)
{
	buf_done(&trust->own_roots);
	buf_done(&trust->bundle);
	buf_done(&trust->keystore);
	free(trust->folder);
}

void trust_gather(struct trust *trust)
{
	ARRAY_EACH(bundle, host_bundles) {
		if (add_certificates(&trust->bundle, *bundle) == 0)
			break;
	}
	buf_add(&trust->bundle, buf_span(&trust->own_roots));
}

static bool is_host_keystore(const char *java_home, const char *name)
{
	AUTO_FREE char *path = xformat("%s/%s", java_home, name);
	AUTO_FREE char *real = realpath(path, NULL);

	ARRAY_EACH(keystore, host_keystores) {
		if (real && strcmp(real, *keystore) == 0)
			return true;
	}
	return false;
}

/* False if there is no such program. A version manager's shim counts as having its own. */
static bool look_at_java(struct trust *trust, struct span folder, const char *name)
{
	AUTO_FREE char *path = xformat("%.*s/%s", (int)folder.len, folder.data, name);
	AUTO_FREE char *real = folder.len > 0 ? realpath(path, NULL) : NULL;
	AUTO_FREE char *home = real ? path_resolve(real, "../..") : NULL;

	if (home && !is_host_keystore(home, "lib/security/cacerts") &&
	    !is_host_keystore(home, "jre/lib/security/cacerts"))
		trust->java_has_own_keystore = true;
	return home != NULL;
}

void trust_look_for_java(struct trust *trust, const struct strv *env)
{
	struct span rest = span_of(env_get(env, "PATH")), folder;

	if (env_get(env, "JAVA_HOME"))
		look_at_java(trust, span_of(env_get(env, "JAVA_HOME")), "bin/java");
	while (span_take_item(&rest, ':', &folder))
		if (look_at_java(trust, folder, "java"))
			break;
}

static void cover(struct view *view, const char *path, const char *with)
{
	struct stat st;

	if (lstat(path, &st) == 0 && S_ISREG(st.st_mode))
		view_add(view, VIEW_ALIAS, path, with)->mode = S_IFREG;
}

void trust_add_files(const struct trust *trust, struct view *view)
{
	if (buf_len(&trust->keystore) == 0)
		return;
	view_add(view, VIEW_FILE, BUNDLE, NULL)->contents = buf_span(&trust->bundle);
	view_add(view, VIEW_FILE, KEYSTORE, NULL)->contents = buf_span(&trust->keystore);
	if (view->root_bytes != UINT64_MAX)
		view->root_bytes += buf_len(&trust->bundle) + buf_len(&trust->keystore) + 8 * KIB;
	ARRAY_EACH(path, host_bundles)
		cover(view, *path, BUNDLE);
	ARRAY_EACH(path, host_keystores)
		cover(view, *path, KEYSTORE);
}

void trust_add_to_image(const struct trust *trust, struct image *image, bool amend,
                        struct strv *env)
{
	AUTO_BUF struct buf bundle = { 0 }, own = { 0 };

	if (buf_len(&trust->keystore) == 0)
		return;
	ARRAY_EACH(path, host_bundles) {
		if (layers_read(image->layers, *path, &own, GATEWAY_ROOTS_MAX / 4) == 0)
			break;
		buf_done(&own);
	}
	buf_add(&bundle, buf_span(&trust->bundle));
	buf_add(&bundle, buf_span(&own));
	image_put_file(image, BUNDLE, buf_string(&bundle));
	image_put_file(image, KEYSTORE, NULL)->contents = buf_span(&trust->keystore);
	/* apt reads no variable for this. */
	if (layers_have(image->layers, "/etc/apt/apt.conf.d", S_IFDIR))
		image_put_file(image, "/etc/apt/apt.conf.d/99hutch-trust",
		               "Acquire::https::CaInfo \"" BUNDLE "\";\n");
	if (env_get(env, "JAVA_HOME") && !env_get(env, "JAVA_TOOL_OPTIONS"))
		env_set(env, "JAVA_TOOL_OPTIONS", "-Djavax.net.ssl.trustStore=" KEYSTORE);
	if (!amend)
		return;
	ARRAY_EACH(path, host_bundles) {
		if (layers_have(image->layers, *path, S_IFREG))
			image_put_file(image, *path, buf_string(&bundle));
	}
	ARRAY_EACH(path, host_keystores) {
		if (layers_have(image->layers, *path, S_IFREG))
			image_put_file(image, *path, NULL)->contents = buf_span(&trust->keystore);
	}
}

static int write_public(int folder_fd, const char *name, const struct buf *contents)
{
	int r = file_replace(folder_fd, name, buf_span(contents));

	return r == 0 && fchmodat(folder_fd, name, 0644, 0) < 0 ? last_errno() : r;
}

int trust_write(struct trust *trust, const char *folder, struct error *err)
{
	if (buf_len(&trust->keystore) == 0)
		return 0;

	AUTO_CLOSE int fd = fd_open(AT_FDCWD, folder, O_RDONLY | O_DIRECTORY, 0);
	int r = fd < 0 ? fd : write_public(fd, TRUST_BUNDLE_NAME, &trust->bundle);
	if (r < 0 || (r = write_public(fd, TRUST_KEYSTORE_NAME, &trust->keystore)) < 0)
		return error_sys(err, r, "cannot write the trusted certificates into %s", folder);
	free(TAKE(trust->folder, xstrdup(folder)));
	return 0;
}

void trust_add_env(const struct trust *trust, struct strv *env)
{
	/* For programs that bring a bundle of their own. */
	static const char *const names[] = {
		"SSL_CERT_FILE",  "CURL_CA_BUNDLE",      "REQUESTS_CA_BUNDLE", "PIP_CERT",
		"GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS", "AWS_CA_BUNDLE",      "CARGO_HTTP_CAINFO",
	};
	const char *folder = trust->folder ?: FOLDER;
	AUTO_FREE char *bundle = path_resolve(folder, TRUST_BUNDLE_NAME);
	AUTO_FREE char *option =
		xformat("-Djavax.net.ssl.trustStore=%s/" TRUST_KEYSTORE_NAME, folder);

	if (buf_len(&trust->keystore) == 0)
		return;
	ARRAY_EACH(name, names)
		env_set(env, *name, bundle);
	/* Only where it is needed, since Java announces it on stderr at each start. */
	if (trust->java_has_own_keystore || trust->folder)
		env_set(env, "JAVA_TOOL_OPTIONS", option);
}
