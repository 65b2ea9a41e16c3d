#include "base/shell.h"

#include "base/alloc.h"
#include "base/buf.h"

char *shell_word(const char *text)
{
	static const char plain[] =
		"abcdefghijklmnopqrstuvwxyz0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ/._-+";
	AUTO_BUF struct buf word = { 0 };

	if (*text && !text[strspn(text, plain)])
		return xstrdup(text);
	for (; *text; text++)
		buf_format(&word, *text == '\'' ? "'\\%c'" : "%c", *text);
	return xformat("'%s'", buf_string(&word));
}
