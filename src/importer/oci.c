#include "importer/oci.h"

#include "base/alloc.h"

#define INDEX_DEPTH_MAX 4

#if defined(__x86_64__)
#define HOST_PLATFORM "linux/amd64"
#elif defined(__aarch64__)
#define HOST_PLATFORM "linux/arm64"
#elif defined(__riscv)
#define HOST_PLATFORM "linux/riscv64"
#elif defined(__powerpc64__)
#define HOST_PLATFORM "linux/ppc64le"
#else
#error "name this architecture as Go does"
#endif

/* Each in OCI's name and in Docker's. */
static const char *const index_types[] = {
	"application/vnd.oci.image.index.v1+json",
	"application/vnd.docker.distribution.manifest.list.v2+json",
};
static const char *const manifest_types[] = {
	"application/vnd.oci.image.manifest.v1+json",
	"application/vnd.docker.distribution.manifest.v2+json",
};
static const char *const config_types[] = {
	"application/vnd.oci.image.config.v1+json",
	"application/vnd.docker.container.image.v1+json",
};

static bool is_either(const char *type, const char *const types[2])
{
	return strcmp(type, types[0]) == 0 || strcmp(type, types[1]) == 0;
}

static bool is_document_type(const char *type)
{
	return is_either(type, index_types) || is_either(type, manifest_types);
}

static const char *wanted_platform(const struct oci_image *image)
{
	return image->platform ?: HOST_PLATFORM;
}

/* Of an index's `platform`, or of a configuration. On the heap. */
static char *platform_of(const json_t *object, bool with_variant)
{
	const char *variant = with_variant ? json_get_string(object, "variant") : NULL;

	return xformat("%s/%s%s%s", json_get_string(object, "os") ?: "unknown",
	               json_get_string(object, "architecture") ?: "unknown", variant ? "/" : "",
	               variant ?: "");
}

/* Without the variant that every processor of its architecture has. */
static struct span without_baseline(const char *platform)
{
	struct span text = span_of(platform);

	if (span_ends_with(text, "/amd64/v1") || span_ends_with(text, "/arm64/v8"))
		return span_head(text, text.len - strlen("/v1"));
	return span_ends_with(text, "/") ? span_head(text, text.len - 1) : text;
}

static int parse_descriptor(const json_t *descriptor, struct blob *out, struct error *err)
{
	const json_t *size = json_object_get(descriptor, "size");

	*out = (struct blob){ .size = (uint64_t)json_integer_value(size) };
	if (!json_is_integer(size) || json_integer_value(size) < 0)
		return error_set(err, -EINVAL,
		                 "the image's manifest lists something without a size");
	return source_parse_digest(json_span(json_object_get(descriptor, "digest")), &out->digest,
	                           err);
}

static int read_document(struct oci_image *image, struct source *source, const struct blob *blob,
                         json_t **out, struct error *err)
{
	AUTO_BUF struct buf text = { 0 };
	int r = source_read_whole(source, blob, &text, OCI_DOCUMENT_MAX, err);

	if (r < 0 || (r = json_parse_object(buf_span(&text), 0, out, err)) < 0)
		error_prefix(err, "its %s", blob->is_manifest ? "manifest" : "configuration");
	else if (!*image->digest.text)
		image->digest = sha256_of(buf_span(&text));
	return r;
}

static bool take_list(const json_t *settings, const char *key, struct strv *out)
{
	const json_t *list = json_object_get(settings, key), *item;
	size_t i;

	json_array_foreach(list, i, item) {
		if (!json_is_string(item))
			return false;
		strv_add(out, json_string_value(item));
	}
	return !list || json_is_null(list) || json_is_array(list);
}

static bool take_text(const json_t *settings, const char *key, char **out)
{
	const json_t *text = json_object_get(settings, key);

	if (json_string_length(text) > 0)
		*out = span_dup(json_span(text));
	return !text || json_is_null(text) || json_is_string(text);
}

static int take_settings(struct template_record *record, const json_t *settings, struct error *err)
{
	AUTO_STRV struct strv env = { 0 };

	if (!take_list(settings, "Env", &env) || !take_list(settings, "Cmd", &record->command) ||
	    !take_list(settings, "Entrypoint", &record->entrypoint) ||
	    !take_text(settings, "User", &record->user) ||
	    !take_text(settings, "WorkingDir", &record->workdir))
		return error_set(
			err, -EINVAL,
			"its configuration has an Env, Cmd, Entrypoint, User or WorkingDir of "
			"the wrong type");
	if (env.count > TEMPLATE_VARIABLES_MAX ||
	    (record->workdir && strlen(record->workdir) > TEMPLATE_WORKDIR_MAX))
		return error_set(err, -E2BIG,
		                 "its configuration has more than %d variables, or a WorkingDir of "
		                 "more than %d bytes",
		                 TEMPLATE_VARIABLES_MAX, TEMPLATE_WORKDIR_MAX);
	/* A name without a value means that the variable is not set. */
	for (size_t i = 0; i < env.count; i++)
		if (env.items[i][0] != '=' && strchr(env.items[i], '='))
			env_put(&record->env, env.items[i]);
	return 0;
}

int oci_read_config(struct oci_image *image, struct source *source, const struct blob *blob,
                    struct error *err)
{
	AUTO_JSON json_t *config = NULL;
	int r = read_document(image, source, blob, &config, err);

	if (r < 0)
		return r;

	AUTO_FREE char *platform = platform_of(config, false);
	struct span wanted = span_of(wanted_platform(image));
	const json_t *root_type = json_object_get(json_object_get(config, "rootfs"), "type");
	const json_t *diff_ids = json_object_get(json_object_get(config, "rootfs"), "diff_ids");
	if (!json_object_get(config, "rootfs") || json_array_size(diff_ids) != image->layer_count)
		return error_set(
			err, -EINVAL,
			"it is not a container image, or is damaged: it has %zu layers, and "
			"its configuration lists %zu",
			image->layer_count, json_array_size(diff_ids));
	if (root_type && !span_is(json_span(root_type), "layers"))
		return error_set(err, -ENOTSUP, "the type of its rootfs is not 'layers'");
	if (!span_take_prefix(&wanted, platform) || (wanted.len > 0 && wanted.data[0] != '/'))
		return error_set(
			err, -ENOEXEC,
			"it is for %.40s, not %s; if this host can run it, give --platform %.40s",
			platform, wanted_platform(image), platform);
	for (size_t i = 0; r == 0 && i < image->layer_count; i++)
		r = source_parse_digest(json_span(json_array_get(diff_ids, i)),
		                        &image->layers[i].diff_id, err);
	return r < 0 ? r : take_settings(&image->record, json_object_get(config, "config"), err);
}

int oci_add_layer(struct oci_image *image, const struct blob *blob, struct error *err)
{
	if (image->layer_count == TEMPLATE_LAYERS_MAX)
		return error_set(err, -E2BIG, "it has more than %d layers; squash it first",
		                 TEMPLATE_LAYERS_MAX);
	image->layers[image->layer_count++].blob = *blob;
	return 0;
}

static bool is_tar_type(struct span type)
{
	return span_ends_with(type, ".tar") || span_ends_with(type, "gzip") ||
	       span_ends_with(type, "zstd");
}

static int take_manifest(struct oci_image *image, struct source *source, const json_t *manifest,
                         struct error *err)
{
	const char *config_type = json_get_string(json_object_get(manifest, "config"), "mediaType");
	const json_t *layer;
	struct blob blob;
	size_t i;
	int r;

	if (config_type && !is_either(config_type, config_types))
		return error_set(
			err, -ENOTSUP,
			"it is not a container image: its configuration is of the type '%.200s'",
			config_type);
	json_array_foreach(json_object_get(manifest, "layers"), i, layer) {
		struct span type = json_span(json_object_get(layer, "mediaType"));

		if (!is_tar_type(type))
			return error_set(
				err, -ENOTSUP,
				"it has a layer of the type '%.*s', and hutch takes tar, plain "
				"or with gzip or zstd",
				SPAN_SHOWN(type));
		if ((r = parse_descriptor(layer, &blob, err)) < 0 ||
		    (r = oci_add_layer(image, &blob, err)) < 0)
			return r;
	}
	r = parse_descriptor(json_object_get(manifest, "config"), &blob, err);
	return r < 0 ? r : oci_read_config(image, source, &blob, err);
}

/* The first that fits, as the specification asks. Entries of unknown types are passed over. */
static int choose_manifest(const struct oci_image *image, const json_t *manifests, struct blob *out,
                           struct error *err)
{
	AUTO_BUF struct buf others = { 0 };
	const json_t *item;
	size_t i;

	json_array_foreach(manifests, i, item) {
		const char *type = json_get_string(item, "mediaType") ?: "";
		const json_t *object = json_object_get(item, "platform");
		AUTO_FREE char *platform = platform_of(object, true);

		/* A signature or the like is for no platform, and would otherwise fit every one. */
		if (!is_document_type(type) || (!object && json_object_get(item, "artifactType")))
			continue;
		if (!object || span_equal(without_baseline(platform),
		                          without_baseline(wanted_platform(image)))) {
			int r = parse_descriptor(item, out, err);

			out->is_manifest = true;
			return r;
		}
		if (strcmp(platform, "unknown/unknown") != 0)
			buf_format(&others, "%s%.40s", buf_len(&others) ? ", " : "", platform);
	}
	return error_set(err, -ENOEXEC, "it has no image for %s; --platform chooses among: %.400s",
	                 wanted_platform(image), buf_len(&others) ? buf_string(&others) : "none");
}

/* One digest must not stand for one image here and for another in other tools. */
static int check_type(const struct source *source, const json_t *document, struct error *err)
{
	const char *own = json_get_string(document, "mediaType"), *served = source->manifest_type;
	bool is_index = json_object_get(document, "manifests") != NULL;

	if (is_index && json_object_get(document, "layers"))
		return error_set(err, -EINVAL, "its manifest is an index and an image at once");
	if (own && !is_either(own, is_index ? index_types : manifest_types))
		return error_set(err, -EINVAL, "its manifest says that it is '%.200s', and is %s",
		                 own, is_index ? "an index" : "not an image's");
	if (own && is_document_type(served) && strcmp(own, served) != 0)
		return error_set(
			err, -EINVAL,
			"its manifest says that it is '%s', and the registry that it is '%s'", own,
			served);
	return 0;
}

int oci_read(struct oci_image *image, struct source *source, const struct blob *top,
             struct error *err)
{
	struct blob blob = *top;

	for (int depth = 0; depth <= INDEX_DEPTH_MAX; depth++) {
		AUTO_JSON json_t *document = NULL;
		int r = read_document(image, source, &blob, &document, err);

		if (r < 0)
			return r;
		if (json_integer_value(json_object_get(document, "schemaVersion")) != 2)
			return error_set(
				err, -ENOTSUP,
				"its manifest is not of schema version 2; push the image again "
				"with a current tool");

		if ((r = check_type(source, document, err)) < 0)
			return r;

		const json_t *manifests = json_object_get(document, "manifests");
		if (!manifests)
			return take_manifest(image, source, document, err);
		if ((r = choose_manifest(image, manifests, &blob, err)) < 0)
			return r;
	}
	return error_set(err, -ELOOP, "its indexes are nested more than %d deep", INDEX_DEPTH_MAX);
}

int oci_read_index(struct oci_image *image, struct source *source, const json_t *manifests,
                   struct error *err)
{
	struct blob blob;
	int r = choose_manifest(image, manifests, &blob, err);

	return r < 0 ? r : oci_read(image, source, &blob, err);
}

void oci_done(struct oci_image *image)
{
	template_record_done(&image->record);
	json_decref(TAKE_PTR(image->names));
}
