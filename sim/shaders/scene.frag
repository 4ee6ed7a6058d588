#version 120
// camera.py defines SURFACE, LABEL and each surface's name. Colour goes to RGB and the label to alpha.
DEFINES

uniform sampler2D p3d_Texture0;
uniform struct { vec4 baseColor; } p3d_Material;
uniform sampler2D noise;
uniform vec3 eye;
uniform vec2 forward;
uniform vec4 variety;  // each from 0 to 1: light, asphalt, grass, clouds
uniform vec3 shift;    // each from 0 to 1: dirt, night, fog
varying vec3 position;
varying vec3 normal;
varying vec4 tint;
varying vec2 uv;

const vec3 HAZE = vec3(0.78, 0.84, 0.90);

// Three unrelated noises from 0 to 1, with features about `size` across.
vec3 grain(vec2 place, float size) {
    return texture2D(noise, place / (128.0 * size)).rgb;
}

vec3 sky(vec3 ray) {
    vec3 clear = mix(HAZE, vec3(0.30, 0.52, 0.86), sqrt(clamp(2.0 * ray.z, 0.0, 1.0)));
    vec2 overhead = ray.xy / (ray.z + 0.12) + 40.0 * variety.w;
    float cloud = 0.65 * grain(overhead, 0.9).r + 0.35 * grain(overhead, 0.25).g;
    return mix(clear, vec3(0.95), smoothstep(0.45 + 0.15 * variety.w, 0.85, cloud) * smoothstep(0.0, 0.1, ray.z));
}

vec3 ground(vec2 place) {
    vec3 broad = grain(place, 9.0), middle = grain(place, 1.1), fine = grain(place, 0.16);
    vec3 grass = mix(vec3(0.24, 0.42, 0.16), vec3(0.42, 0.50, 0.22), 0.5 * (broad.r + variety.z));
    vec3 scrub = mix(vec3(0.58, 0.48, 0.30), vec3(0.30, 0.32, 0.16), smoothstep(0.4, 0.7, 0.7 * middle.g + 0.3 * broad.g));
    return mix(grass, scrub, shift.x) * (0.75 + 0.15 * middle.b + 0.35 * fine.r);
}

void main() {
    vec3 ray = normalize(position - eye);
    float range = length(position - eye);
#if SURFACE == SKY
    // The horizon is the ray's, so the ground reaches it however large the sky's box is.
    vec3 colour = sky(vec3(ray.xy, max(ray.z, 0.0)));
    range = 1e4;
#elif SURFACE == GROUND
    vec3 colour = ground(position.xy);
#elif SURFACE == ROAD
    vec3 colour = vec3(0.24 + 0.1 * variety.y) * (0.8 + 0.2 * grain(position.xy, 3.0).r + 0.2 * grain(position.xy, 0.05).g);
#elif SURFACE == TRACK
    // uv.x is metres from the track's centre.
    vec3 middle = grain(position.xy, 0.8), fine = grain(position.xy, 0.09);
    if (abs(uv.x) > 2.0 + 0.7 * middle.r) discard;
    float rut = 1.0 - smoothstep(0.1, 0.45, abs(abs(uv.x) - 0.85 + 0.2 * (middle.g - 0.5)));
    vec3 colour = mix(vec3(0.56, 0.40, 0.26), vec3(0.38, 0.26, 0.17), rut) * (0.7 + 0.25 * middle.b + 0.35 * fine.r);
#elif SURFACE == LINE
    vec3 colour = mix(vec3(0.92, 0.76, 0.18), vec3(0.92), step(0.5, tint.b));
#elif SURFACE == KERB
    vec3 colour = vec3(0.62, 0.61, 0.58) * (0.8 + 0.2 * grain(position.xy, 0.4).r) * (0.8 + 0.2 * normalize(normal).z);
#else
    float lit = 0.75 + 0.25 * dot(normalize(normal), normalize(vec3(-forward, 1.0)));
    vec3 colour = pow(texture2D(p3d_Texture0, uv).rgb * p3d_Material.baseColor.rgb, vec3(1.0 / 2.2)) * lit;
#endif
#if SURFACE == ROAD || SURFACE == LINE
    colour = mix(colour, vec3(0.50, 0.37, 0.25), shift.x * smoothstep(0.3, 0.7, grain(position.xy, 2.5).b));
#endif
#if SURFACE != SKY
    colour = mix(HAZE, colour, exp(-range / 900.0));
#endif
    colour *= 0.9 + 0.2 * variety.x;
    float beam = smoothstep(0.8, 0.97, dot(normalize(ray.xy), forward)) / (1.0 + range * range / 150.0);
    colour *= mix(vec3(1.0), vec3(0.04, 0.05, 0.09) + beam * vec3(1.0, 0.95, 0.8), shift.y);
    colour = mix(vec3(0.76, 0.77, 0.78), colour, exp(-range * 0.2 * shift.z * shift.z));
    gl_FragColor = vec4(colour, float(LABEL) / 255.0);
}
