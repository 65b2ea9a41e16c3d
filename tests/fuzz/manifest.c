/*
 * An image's documents, one to a line, the first being the top one: a sound image, or a refusal. In
 * a line, "@N" stands for the digest and size of the line N, which must come later.
 */
#include "base/alloc.h"
#include "fuzz/target.h"
#include "importer/oci.h"

#define DOCUMENTS_MAX 6

struct shelf {
	struct source source;
	struct buf documents[DOCUMENTS_MAX];
};

static int fetch(struct source *source, const struct blob *blob, struct sink *sink,
                 struct error *err)
{
	const struct shelf *shelf = CONTAINER_OF(source, struct shelf, source);

	ARRAY_EACH(document, shelf->documents)
		if (blob->name ||
		    strcmp(sha256_of(buf_span(document)).text, blob->digest.text) == 0)
			return sink->write(sink, buf_span(document), err);
	return error_set(err, -ENOENT, "it is not there");
}

static void add_document(struct shelf *shelf, size_t index, struct span line)
{
	struct buf *out = &shelf->documents[index];
	struct span before;
	uint8_t digit;

	while (span_take_until(&line, '@', &before)) {
		buf_add(out, before);
		if (!span_take_u8(&line, &digit) || digit <= '0' + index ||
		    digit >= '0' + DOCUMENTS_MAX)
			continue;

		struct span later = buf_span(&shelf->documents[digit - '0']);
		buf_format(out, "\"digest\":\"sha256:%s\",\"size\":%zu", sha256_of(later).text,
		           later.len);
	}
	buf_add(out, line);
}

static void check_image(const struct oci_image *image)
{
	const struct template_record *record = &image->record;

	REQUIRE(image->layer_count <= TEMPLATE_LAYERS_MAX);
	for (size_t i = 0; i < image->layer_count; i++) {
		const struct oci_layer *layer = &image->layers[i];

		REQUIRE(strspn(layer->diff_id.text, "0123456789abcdef") == 64);
		REQUIRE(strspn(layer->blob.digest.text, "0123456789abcdef") == 64);
		REQUIRE(layer->blob.size <= INT64_MAX && !layer->blob.name);
	}
	for (size_t i = 0; i < record->env.count; i++)
		REQUIRE(record->env.items[i][0] != '=' && strchr(record->env.items[i], '='));
	REQUIRE(span_of(record->workdir).len <= TEMPLATE_WORKDIR_MAX);
	REQUIRE(!record->start_command && !record->ready_command && record->layers.count == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct span text = { (const char *)data, size }, lines[DOCUMENTS_MAX] = { 0 };
	AUTO_FREE struct oci_image *image = NEW(struct oci_image);
	struct shelf shelf = { { fetch } };
	struct error err = { 0 };

	ARRAY_EACH(line, lines)
		span_take_item(&text, '\n', line);
	for (size_t i = DOCUMENTS_MAX; i-- > 0;)
		add_document(&shelf, i, lines[i]);
	image->platform = "linux/amd64";
	if (oci_read(image, &shelf.source, &(struct blob){ .size = BLOB_SIZE_UNKNOWN, "tag", true },
	             &err) == 0)
		check_image(image);
	else
		REQUIRE(err.code < 0 && err.text[0]);
	oci_done(image);
	ARRAY_EACH(document, shelf.documents)
		buf_done(document);
	return 0;
}
