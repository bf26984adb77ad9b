not a shader
