#include "gateway/sniff.h"

#include "base/buf.h"

#define RECORD_HANDSHAKE 0x16
#define CLIENT_HELLO 1
#define EXTENSION_SERVER_NAME 0
#define VERSION_AND_RANDOM 34
#define METHOD_MAX 20

static bool read_server_name(struct span extension, struct hostname *out)
{
	struct span list, name;
	uint8_t type;

	/* One name, once: with more, two readers could pick different ones. */
	if (*out->text || !span_take_counted(&extension, 2, &list) || extension.len > 0 ||
	    !span_take_u8(&list, &type) || type != 0 || !span_take_counted(&list, 2, &name))
		return false;
	return list.len == 0 && hostname_parse(name, out);
}

static bool read_hello(struct span hello, struct hostname *server_name)
{
	struct span skipped, extensions = { 0 }, body;
	uint16_t type;

	if (!span_take(&hello, VERSION_AND_RANDOM, &skipped))
		return false;
	/* The session, the ciphers and the compressions. */
	for (size_t i = 0; i < 3; i++)
		if (!span_take_counted(&hello, i == 1 ? 2 : 1, &skipped))
			return false;
	if (hello.len > 0 && (!span_take_counted(&hello, 2, &extensions) || hello.len > 0))
		return false;
	while (extensions.len > 0) {
		if (!span_take_be16(&extensions, &type) ||
		    !span_take_counted(&extensions, 2, &body) ||
		    (type == EXTENSION_SERVER_NAME && !read_server_name(body, server_name)))
			return false;
	}
	return true;
}

/* A hello may be cut into any number of records. */
static enum protocol sniff_tls(struct span bytes, struct hostname *server_name)
{
	AUTO_BUF struct buf handshake = { 0 };
	struct span header, record, hello;
	uint8_t type;

	while (span_take(&bytes, 3, &header)) {
		if (header.data[0] != RECORD_HANDSHAKE)
			return PROTOCOL_BAD_TLS;
		if (!span_take_counted(&bytes, 2, &record))
			break;
		buf_add(&handshake, record);

		struct span message = buf_span(&handshake);
		if (!span_take_u8(&message, &type) || type != CLIENT_HELLO)
			return PROTOCOL_BAD_TLS;
		if (span_take_counted(&message, 3, &hello))
			return read_hello(hello, server_name) ? PROTOCOL_TLS : PROTOCOL_BAD_TLS;
	}
	return PROTOCOL_UNDECIDED;
}

/* "METHOD /" could also be Redis or FTP, so the whole line must be HTTP's. */
static enum protocol sniff_http(struct span bytes)
{
	struct span line;
	size_t len = 0;

	/* Servers skip an empty line before a request. */
	if (span_is(bytes, "\r") || (span_take_prefix(&bytes, "\r\n") && bytes.len == 0))
		return PROTOCOL_UNDECIDED;
	while (len < bytes.len && bytes.data[len] >= 'A' && bytes.data[len] <= 'Z')
		len++;
	if (len == 0 || len > METHOD_MAX || (len < bytes.len && bytes.data[len] != ' '))
		return PROTOCOL_OTHER;
	if (span_take_until(&bytes, '\n', &line))
		return span_find(line, SPAN(" HTTP/1.")) != SIZE_MAX ? PROTOCOL_HTTP
		                                                     : PROTOCOL_OTHER;
	return PROTOCOL_UNDECIDED;
}

enum protocol sniff(struct span bytes, struct hostname *server_name)
{
	*server_name = (struct hostname){ { 0 } };
	if (bytes.len == 0)
		return PROTOCOL_UNDECIDED;

	bool is_tls = bytes.data[0] == RECORD_HANDSHAKE && (bytes.len < 2 || bytes.data[1] == 3);
	enum protocol protocol = is_tls ? sniff_tls(bytes, server_name) : sniff_http(bytes);
	if (protocol == PROTOCOL_UNDECIDED && bytes.len >= SNIFF_MAX)
		return is_tls ? PROTOCOL_BAD_TLS : PROTOCOL_HTTP;
	return protocol;
}
