// Embeds the fat binary of kernels.cu.
	.section .rodata
	.balign 64
	.globl spillway_kernels_image
	.hidden spillway_kernels_image
spillway_kernels_image:
	.incbin "kernels/kernels.fatbin"

	.section .note.GNU-stack, "", @progbits
