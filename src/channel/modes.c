#include "channel/modes.h"

/* The characters that the kernel keeps. libc has room for more, and leaves them undefined. */
#define CHARACTERS (VEOL2 + 1)

void field_add_modes(struct buf *out, const struct termios *modes)
{
	AUTO_BUF struct buf value = { 0 };

	buf_add_be32(&value, modes->c_iflag);
	buf_add_be32(&value, modes->c_oflag);
	buf_add_be32(&value, modes->c_lflag);
	buf_add(&value, (struct span){ (const char *)modes->c_cc, CHARACTERS });
	field_add(out, FIELD_MODES, buf_span(&value));
}

bool field_modes(struct span fields, struct termios *modes)
{
	struct span value, characters;
	uint32_t input, output, local;

	if (!field_find(fields, FIELD_MODES, &value) || !span_take_be32(&value, &input) ||
	    !span_take_be32(&value, &output) || !span_take_be32(&value, &local) ||
	    !span_take(&value, CHARACTERS, &characters))
		return false;
	modes->c_iflag = input;
	modes->c_oflag = output;
	modes->c_lflag = local;
	memcpy(modes->c_cc, characters.data, CHARACTERS);
	return true;
}

bool modes_equal(const struct termios *a, const struct termios *b)
{
	return a->c_iflag == b->c_iflag && a->c_oflag == b->c_oflag && a->c_lflag == b->c_lflag &&
	       memcmp(a->c_cc, b->c_cc, CHARACTERS) == 0;
}
