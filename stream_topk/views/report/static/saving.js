// Hands the reader a file, named after the caption of what it holds.
"use strict";

function save(caption, extension, blob) {
  const link = document.createElement("a");
  const name = caption.split(":")[0].toLowerCase().match(/[\p{L}\p{N}]+/gu).join("-").slice(0, 80);
  link.download = `${name}.${extension}`;
  link.href = URL.createObjectURL(blob);
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}
