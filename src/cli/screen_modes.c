#include "cli/screen_modes.h"

#define ESC 0x1b
#define CANCEL 0x18
#define SUBSTITUTE 0x1a
#define NUMBER_MAX 99999

enum state {
	IN_TEXT,
	IN_ESCAPE,
	IN_CONTROL,
};

static const struct private_mode {
	unsigned number;
	bool on_by_default;
} private_modes[] = {
	{ 2026 },     /* output is held back; first, so that the rest shows */
	{ 1 },        /* cursor keys for applications */
	{ 5 },        /* reverse video */
	{ 7, true },  /* wrapping */
	{ 25, true }, /* the cursor */
	/* The mouse: what is reported, and how. */
	{ 9 },
	{ 1000 },
	{ 1002 },
	{ 1003 },
	{ 1005 },
	{ 1006 },
	{ 1015 },
	{ 1016 },
	{ 1004 }, /* reports of focus */
	{ 2031 }, /* of the colour scheme */
	{ 2048 }, /* and of size */
	{ 2004 }, /* bracketed paste */
};

static void set_private_mode(struct screen_modes *modes, unsigned number, bool on)
{
	if (number == 47 || number == 1047 || number == 1049)
		modes->alternate = on;
	for (size_t i = 0; i < ARRAY_LEN(private_modes); i++) {
		if (private_modes[i].number != number)
			continue;
		modes->switched &= ~(1U << i);
		modes->switched |= (uint32_t)(on != private_modes[i].on_by_default) << i;
	}
}

static void act(struct screen_modes *modes, uint8_t final)
{
	struct kitty_keys *kitty = &modes->kitty[modes->alternate];
	unsigned first = modes->numbers[0];

	if (modes->prefix == '?' && (final == 'h' || final == 'l')) {
		for (size_t i = 0; i <= modes->count; i++)
			set_private_mode(modes, modes->numbers[i], final == 'h');
	} else if (modes->prefix == '>' && final == 'm' && (first == 4 || first == 0)) {
		modes->other_keys = first == 4 && modes->numbers[1] > 0;
	} else if (modes->prefix == '>' && final == 'u') {
		kitty->pushed = MIN(kitty->pushed + 1, NUMBER_MAX);
	} else if (modes->prefix == '<' && final == 'u') {
		kitty->pushed -= MIN(MAX(first, 1), kitty->pushed);
	} else if (modes->prefix == '=' && final == 'u' && kitty->pushed == 0) {
		kitty->set = first > 0;
	}
}

static void follow_control(struct screen_modes *modes, uint8_t byte)
{
	unsigned *number = &modes->numbers[modes->count];

	if (byte >= '0' && byte <= '9') {
		*number = MIN(*number * 10 + (byte - '0'), NUMBER_MAX);
	} else if (byte == ';' && modes->count + 1U < ARRAY_LEN(modes->numbers)) {
		modes->count++;
	} else if (byte >= '<' && byte <= '?') {
		modes->prefix = byte;
	} else if (byte >= '@') {
		if (!modes->odd)
			act(modes, byte);
		modes->state = IN_TEXT;
	} else if (byte >= ' ') {
		modes->odd = true;
	}
}

static void follow_escape(struct screen_modes *modes, uint8_t byte)
{
	modes->state = IN_TEXT;
	if (byte == '[') {
		modes->state = IN_CONTROL;
		modes->prefix = modes->count = 0;
		modes->odd = false;
		memset(modes->numbers, 0, sizeof(modes->numbers));
	} else if (byte == '=' || byte == '>') {
		modes->keypad = byte == '=';
	} else if (byte == 'c') {
		*modes = (struct screen_modes){ 0 };
	}
}

void screen_modes_follow(struct screen_modes *modes, struct span output)
{
	for (size_t i = 0; i < output.len; i++) {
		uint8_t byte = (uint8_t)output.data[i];

		if (byte == ESC)
			modes->state = IN_ESCAPE;
		else if (modes->state == IN_TEXT || byte == CANCEL || byte == SUBSTITUTE)
			modes->state = IN_TEXT;
		else if (modes->state == IN_ESCAPE)
			follow_escape(modes, byte);
		else
			follow_control(modes, byte);
	}
}

static void add_kitty_reset(const struct kitty_keys *kitty, struct buf *out)
{
	if (kitty->pushed)
		buf_format(out, "\033[<%uu", kitty->pushed);
	if (kitty->set)
		buf_add(out, SPAN("\033[=0u"));
}

void screen_modes_add_reset(const struct screen_modes *modes, struct buf *out)
{
	size_t before = buf_len(out);

	for (size_t i = 0; i < ARRAY_LEN(private_modes); i++)
		if (modes->switched & 1U << i)
			buf_format(out, "\033[?%u%c", private_modes[i].number,
			           private_modes[i].on_by_default ? 'h' : 'l');
	if (modes->keypad)
		buf_add(out, SPAN("\033>"));
	if (modes->other_keys)
		buf_add(out, SPAN("\033[>4m"));
	if (modes->alternate) {
		add_kitty_reset(&modes->kitty[1], out);
		buf_add(out, SPAN("\033[?1049l"));
	}
	add_kitty_reset(&modes->kitty[0], out);
	/* A program that was cut short may also have left a colour, or a region that scrolls. */
	if (buf_len(out) > before)
		buf_add(out, SPAN("\033[m\0337\033[r\0338"));
}
