/* Java reads its trusted roots from a keystore, not from PEM. */
#pragma once

#include "base/buf.h"

/* Writes each certificate of a PEM text into a JKS keystore, with Java's default password. */
void keystore_from_pem(struct buf *out, struct span pem);
